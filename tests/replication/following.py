"""What a test asks of a running replication."""

from tests import calls

FROGS = """create table frogs (id integer primary key, name varchar(20));
           insert into frogs values (1, 'tree'), (2, 'bull'), (3, null)"""
EVERY_FROG = "select * from frogs order by id"
COPIES = "select name from sqlite_master where name like 'frogs%' order by 1"


def refreshed(job):
    job.run()
    return job.wait()


def items(job, *facts):
    return [tuple(it.get(fact) for fact in facts) for it in job.service_data("item")]


def catalogue(site, *facts):
    return [tuple(it.get(fact) for fact in facts) for it in calls.service_data(site.registry, "replicaCatalogue")[0]]
