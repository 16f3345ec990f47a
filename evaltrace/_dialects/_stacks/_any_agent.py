"""Mozilla's any-agent."""

from evaltrace import _names
from evaltrace._dialects._dialect import Dialect

_OUTPUT_TYPE = "gen_ai.output.type"

DIALECT = Dialect(
    arguments=("gen_ai.tool.args",),
    result=("gen_ai.output",),
    output=("gen_ai.output",),
    marks=(_OUTPUT_TYPE,),
    role=lambda span: "model" if span.attributes.get(_names.OPERATION) == "call_llm" else None,
    # It gives an agent one of these tools to answer with.
    is_no_call=lambda span: span.attributes.get(_names.TOOL_NAME) in ("final_answer", "final_output"),
)
