"""How each framework and instrumentor writes its spans. The SDK, the readers and the filter all ask here."""

from evaltrace._dialects._chat import (
    SEEMS_A_CALL,
    Answer,
    Call,
    Entry,
    Tokens,
    answered,
    are_messages,
    first,
    is_failure,
    is_message,
    kind_name,
    read_entry,
    read_tokens,
    reply_messages,
    request_messages,
    seems_a_call,
    words,
    writes_a_call,
)
from evaltrace._dialects._content_keys import (
    HISTORY_KEYS,
    PAYLOAD_KEYS,
    STRUCTURAL_KEYS,
    is_content,
    is_content_event,
    without_content,
)
from evaltrace._dialects._dialect import Role
from evaltrace._dialects._exchange import (
    Exchange,
    condensed,
    decoded,
    exchange,
    is_condensed,
    is_silent,
    outline,
    pair_by_place,
)
from evaltrace._dialects._histories import history_in
from evaltrace._dialects._live import CONTEXT_TYPES, detached_span, may_be_a_run
from evaltrace._dialects._lookup import (
    EXHAUSTED,
    PAUSES,
    SESSION_KEYS,
    agent_name,
    call_id,
    caller,
    decision,
    declared_name,
    declared_status,
    deferred,
    error_type,
    hiding_pauses,
    is_inner,
    is_prefixed,
    model_name,
    name_of,
    never_ran,
    own_calls,
    relays_calls,
    resumption,
    role,
    root_hides_crash,
    seems_paused,
    session,
    span_status,
    team,
    tool_name,
    traces_calls,
)
from evaltrace._dialects._metadata import is_instrumented, is_metadata, remnant
from evaltrace._dialects._payloads import answer, arguments, documents, has_words, question, result, words_in
from evaltrace._dialects._prices import estimate
from evaltrace._dialects._tables import dialects_of
from evaltrace._dialects._usage import estimated_cost, usage
