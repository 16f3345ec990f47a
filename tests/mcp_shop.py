"""An MCP server of the scripted tools. As a program it speaks over stdio, and sends its spans to a URL."""

import sys

from mcp.server.mcpserver import MCPServer
from model_mock import TOOLS


def server():
    shop = MCPServer("shop", log_level="CRITICAL")
    for tool in TOOLS.values():
        shop.tool()(tool)
    return shop


if __name__ == "__main__":
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{sys.argv[1]}/v1/traces")))
    server().run()
