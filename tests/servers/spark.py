"""A Spark Connect cluster with two executors, from the environment that GDS_SPARK_PYTHON names."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.servers.programs import eventually, free_port, lacking, listening, program

# A short life is over before the JVM's slower compiler or a parallel collector could pay.
JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"


def spark_python():
    """Its packages bring pandas, which Arrow would load in every process of the other tests."""
    return os.environ.get("GDS_SPARK_PYTHON") or lacking("GDS_SPARK_PYTHON, the Python that `make spark` installs")


@dataclass
class Cluster:
    port: int
    # It holds the logs of the driver and of the executors.
    folder: Path
    pid: int

    @property
    def url(self):
        return f"sc://127.0.0.1:{self.port}"

    def end_idle_pythons(self):
        """Spark starts Python daemons for each session, and never ends them."""
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.getsid(int(folder.name)) == self.pid and b"pyspark.daemon" in (folder / "cmdline").read_bytes():
                    os.kill(int(folder.name), signal.SIGKILL)


@contextmanager
def spark_cluster(folder):
    python, port = spark_python(), free_port()
    program("java", "default-jdk-headless")
    (installed,) = Path(python).parents[1].glob("lib/python*/site-packages/pyspark")
    # The workers write their executors' logs under SPARK_HOME.
    (home := folder / "home").mkdir()
    # Without python/, Spark loads the installed pyspark, not a zip file that each of its Pythons must compile.
    for part in ("bin", "jars"):
        (home / part).symlink_to(installed / part)
    (home / "RELEASE").touch()
    settings = {
        "connect.grpc.binding.address": "127.0.0.1",
        "connect.grpc.binding.port": port,
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "master.rest.enabled": "false",
        "driver.memory": "1g",
        "executor.memory": "768m",
        "driver.extraJavaOptions": JVM,
        "executor.extraJavaOptions": JVM,
        "local.dir": folder,
        "locality.wait": 0,
        "task.maxFailures": 2,
        "sql.shuffle.partitions": 2,
        "sql.codegen.wholeStage": "false",
    }
    command = [home / "bin/spark-class", "org.apache.spark.deploy.SparkSubmit", "--master", "local-cluster[2,1,768]"]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [f"--conf=spark.{name}={value}" for name, value in settings.items()]
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "PYSPARK_PYTHON": python,
        "PYSPARK_DRIVER_PYTHON": python,
    }
    with (
        (folder / "driver.log").open("w") as log,
        subprocess.Popen(
            [*command, "spark-internal"], stdout=log, stderr=log, env=environment, cwd=folder, start_new_session=True
        ) as driver,
    ):
        try:
            eventually(lambda: listening(port) or driver.poll() is not None, 200)
            assert driver.poll() is None, (folder / "driver.log").read_text()[-3000:]
            yield Cluster(port, folder, driver.pid)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
