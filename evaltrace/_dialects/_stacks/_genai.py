"""OpenTelemetry's GenAI conventions in their newer and older forms, and keys that several stacks use."""

from evaltrace._dialects._dialect import Dialect

DIALECT = Dialect(
    agent_names=("invoke_agent *", "invoke_workflow *"),
    input_tokens=("gen_ai.usage.prompt_tokens",),
    output_tokens=("gen_ai.usage.completion_tokens",),
    cost=("gen_ai.usage.cost",),
    finish_reason=("gen_ai.response.finish_reasons", "anthropic.message.stop_reason"),
    tools_offered=("gen_ai.tool.definitions",),
    input=("gen_ai.input.messages",),
    output=("gen_ai.output.messages",),
    documents=("gen_ai.retrieval.documents",),
    content_keys=("gen_ai.choice", "input", "output", "system_prompt"),
    namespaces=(
        "gen_ai.", "db.query.result", "db.query.embeddings",
        # Of stacks whose spans we filter, and do not read.
        "crewai.", "braintrust.", "lk.", "haystack.",
    ),
    content_events=("gen_ai.", "db.query.", "db.search."),
)  # fmt: skip
