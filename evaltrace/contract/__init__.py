"""The contract: its models and its loader."""

from evaltrace.contract._conditions import ROLLBACK, Condition, conditions, measures
from evaltrace.contract._contract import VERSION, Contract, ContractLike, bundle_with, load
from evaltrace.contract._evaluation import OVERALL, Artifact, CalibrationBar, Criterion, Prompt, check_url
from evaltrace.contract._evidence import Evidence, Source
from evaltrace.contract._expressions import Expression, Unknown
from evaltrace.contract._graph import END, START, STATUSES, TIERS, Graph, GraphEdge, Tier, edge_text
from evaltrace.contract._measures import UNIT_OF, Measure, declared_measures, plain, rule_measure
from evaltrace.contract._policies import USER, Guard, Limit, NoLoop, Origin
from evaltrace.contract._rates import RateLimits, alert_name
from evaltrace.contract._release import BUNDLE_COMPONENTS, BUNDLE_RECORDS, Share
from evaltrace.contract._rules import (
    SWITCHES,
    After,
    Before,
    Budget,
    Recovers,
    Retry,
    Rule,
    Schema,
    Sequence,
    Switch,
    Terminates,
)
from evaltrace.contract._selector import Selector, fits
from evaltrace.contract._thresholds import Threshold, in_slice

__all__ = ["Contract", "load"]
