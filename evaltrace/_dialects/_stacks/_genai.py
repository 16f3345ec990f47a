"""OpenTelemetry's GenAI conventions in their newer and older forms, and keys that several stacks use."""

from evaltrace._dialects._dialect import Dialect

DIALECT = Dialect(
    agent_names=("invoke_agent *", "invoke_workflow *"),
    input_tokens=("gen_ai.usage.prompt_tokens",),
    output_tokens=("gen_ai.usage.completion_tokens",),
    cache_read_tokens=(
        "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.input_tokens.cached", "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
    ),
    cache_write_tokens=(
        "gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens", "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_write_tokens", "gen_ai.usage.details.cache_creation_input_tokens",
    ),
    total_tokens=("gen_ai.usage.total_tokens", "llm.usage.total_tokens"),
    cost=("gen_ai.usage.cost",),
    finish_reason=("gen_ai.response.finish_reasons", "anthropic.message.stop_reason"),
    tools_offered=("gen_ai.tool.definitions",),
    cost_parts=("gen_ai.usage.input_cost", "gen_ai.usage.output_cost"),
    provider=("gen_ai.provider.name", "gen_ai.system"),
    input=("gen_ai.input.messages",),
    output=("gen_ai.output.messages",),
    documents=("gen_ai.retrieval.documents",),
    content_keys=("gen_ai.choice", "input", "output", "system_prompt"),
    namespaces=(
        "gen_ai.", "db.query.result", "db.query.embeddings",
        # Of stacks whose spans we filter, and do not read.
        "crewai.", "braintrust.", "lk.",
    ),
    content_events=("gen_ai.", "db.query.", "db.search."),
    drops_error_flag=("com.anthropic.sdk.*", "opentelemetry.instrumentation.botocore*"),
)  # fmt: skip
