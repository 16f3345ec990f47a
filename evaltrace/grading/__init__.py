"""Rules and coverage: functions of a run and a contract."""

from evaltrace.grading._as_it_ran import live_failures, with_live_failures
from evaltrace.grading._checks import BARE, JOINED, LABEL, PARTIAL, RESUMES, UNANSWERED, UNRUN, WHY, YES
from evaltrace.grading._coverage import KINDS, Coverage, Kind
from evaltrace.grading._edges import cycles
from evaltrace.grading._grader import Grader
from evaltrace.grading._live_sessions import LiveSessions
from evaltrace.grading._matching import check_key, regex
from evaltrace.grading._reach import distances
from evaltrace.grading._recording import Labels, Recorder
from evaltrace.grading._rules import RULE_KINDS
from evaltrace.grading._rules._approval import refusal
from evaltrace.grading._rules._edits import as_failed, changed, family, inserted, with_steps
from evaltrace.grading._rules._kind import Mutants
from evaltrace.grading._rules._origin import occurs, result_text
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._sessions import MAX_STEPS, conversation_of, too_long, without_resumed
from evaltrace.grading._unseen import NamedArguments
from evaltrace.grading._values import leaves, values_of

__all__ = ["Coverage", "Grader"]
