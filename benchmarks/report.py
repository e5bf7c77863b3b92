"""Puts figures into words."""

from benchmarks.measuring import Cost, Figure


def line(figure: Figure) -> str:
    return (
        f"{figure.work}, {figure.table}, against {figure.against}: {figure.ratio:.2f}, target {figure.target.ratio:.2f}"
        f"{'' if figure.is_met else ', MISSED'}\n    ours {_cost(figure.ours)}\n    peer {_cost(figure.peers)}"
    )


def _cost(cost: Cost) -> str:
    server = f", server {cost.server_megabytes:.0f} MB" if cost.server_megabytes else ""
    return f"{cost.seconds:.2f} s, CPU {cost.cpu_seconds:.2f} s, client {cost.client_megabytes:.0f} MB{server}"
