"""What our own decorators write. Most of these keys are OpenTelemetry's, so many stacks share them."""

from evaltrace import _names
from evaltrace._dialects._dialect import Dialect

DIALECT = Dialect(
    tool_name=(_names.TOOL_NAME,),
    agent_name=(_names.AGENT_NAME,),
    call_id=(_names.CALL_ID,),
    session=(_names.SESSION,),
    model=(_names.MODEL,),
    input_tokens=(_names.INPUT_TOKENS,),
    output_tokens=(_names.OUTPUT_TOKENS,),
    cost=(_names.COST_USD,),
    arguments=(_names.ARGUMENTS,),
    result=(_names.RESULT,),
    input=(_names.INPUT,),
    output=(_names.OUTPUT,),
    content_keys=(_names.MESSAGES,),
    content_prefixes=(f"{_names.ARGUMENTS}.", f"{_names.RESULT}."),
)
