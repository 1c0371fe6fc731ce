// Asks the server at argv[2] through Vercel's AI SDK. Each line of input names an API and whether to stream, and gets a
// line back: for each provider of that API, the calls that an agent ran, or null if the SDK reported an error.
import { createInterface } from 'node:readline';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createOpenAI } from '@ai-sdk/openai';
import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import { generateText, jsonSchema, streamText } from 'ai';

globalThis.AI_SDK_LOG_WARNINGS = false;
const server = { baseURL: process.argv[2], apiKey: 'none' };
const models = {
  chat: [createOpenAI(server).chat('m'), createOpenAICompatible({ ...server, name: 'local' })('m')],
  responses: [createOpenAI(server).responses('m')],
  messages: [createAnthropic(server)('m')],
};

async function callsRun(model, { streamed, system, task }) {
  const ran = [];
  const execute = (input, { toolCallId }) => ran.push([toolCallId, 'read_file', input]);
  const tools = { read_file: { inputSchema: jsonSchema({ type: 'object' }), execute } };
  const request = { model, system, prompt: task, tools, maxRetries: 0, maxOutputTokens: 99 };
  try {
    if (!streamed) await generateText(request);
    else for await (const part of streamText({ ...request, onError() {} }).fullStream) if (part.type === 'error') return null;
  } catch {
    return null;
  }
  return ran;
}

for await (const line of createInterface({ input: process.stdin })) {
  const question = JSON.parse(line);
  console.log(JSON.stringify(await Promise.all(models[question.api].map(model => callsRun(model, question)))));
}
