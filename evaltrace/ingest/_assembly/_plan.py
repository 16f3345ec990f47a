"""What reading needs from a contract, worked out once."""

import functools

from evaltrace.contract import Contract
from evaltrace.grading import Labels, Recorder
from evaltrace.ingest._assembly._sources import Sources


class Plan:
    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.nodes = frozenset(contract.graph.nodes)
        selectors = (selector for rule in contract.rubric.values() for _, selector in rule.selectors())
        self.names = self.nodes.union(*(selector.node for selector in selectors))
        self.labels = Labels(contract)
        self.sources = Sources(contract)

    @functools.cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.contract)


# A contract cannot be hashed. Its plan keeps it alive, so its id is not reused while it is here.
_plans: dict[int, Plan] = {}


def plan_for(contract: Contract) -> Plan:
    plan = _plans.get(id(contract))
    if plan is None:
        if len(_plans) >= 16:
            _plans.clear()
        plan = _plans[id(contract)] = Plan(contract)
    return plan
