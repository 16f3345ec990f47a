// For record.py, which runs it from a folder that has these packages.
import { createOpenAI } from '@ai-sdk/openai';
import { OpenTelemetry } from '@ai-sdk/otel';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { BatchSpanProcessor, NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { generateText, registerTelemetry, stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
provider.register();
registerTelemetry(new OpenTelemetry());

const down = async () => { throw new Error('the policy store is down'); };
const request = {
  model: createOpenAI({ baseURL: process.env.MODEL_URL, apiKey: 'none' }).chat('gpt-4o-mini'),
  prompt: 'Refund order A1',
  stopWhen: stepCountIs(5),
  telemetry: { functionId: 'shop' },
  tools: {
    lookup_customer: tool({ inputSchema: z.object({ email: z.string() }), execute: async () => 'Ada' }),
    policy_lookup: tool({ inputSchema: z.object({ topic: z.string() }), execute: down }),
    issue_refund: tool({ inputSchema: z.object({ order_id: z.string(), amount: z.number() }), execute: async () => 'sent' }),
  },
};
await (process.env.STREAM ? streamText(request).text : generateText(request));
await provider.shutdown();
