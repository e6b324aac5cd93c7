// The official TypeScript SDK's client on a tour of the everything server. Prints all that it saw.
import { createRequire } from "node:module";

const require = createRequire(new URL("../node/", import.meta.url));
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const types = sdk("types");

const { url, token, command, args } = JSON.parse(process.argv[2]);
const transport = url
  ? new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(url), {
      requestInit: { headers: { authorization: `Bearer ${token}` } },
    })
  : new (sdk("client/stdio").StdioClientTransport)({ command, args, env: process.env });
const capabilities = { sampling: {}, elicitation: { form: {} } };
const client = new (sdk("client/index").Client)({ name: "tour", version: "1" }, { capabilities });

const seen = { asked: [], progress: [] };
client.setRequestHandler(types.CreateMessageRequestSchema, ({ params }) => {
  seen.asked.push(params);
  return { role: "assistant", model: "none", content: { type: "text", text: "A haiku." } };
});
client.setRequestHandler(types.ElicitRequestSchema, ({ params }) => {
  seen.asked.push(params);
  return { action: "accept", content: { name: "Ada" } };
});
await client.connect(transport);

// Progress is noted as it arrives: the SDK drops one that comes in the same chunk as the result.
const deliver = transport.onmessage;
const answered = new Set();
transport.onmessage = (message, extra) => {
  if (message.method === "notifications/progress") seen.progress.push(message.params);
  if (!message.method) answered.add(message.id);
  deliver(message, extra);
};
const call = (name, input = {}, options) => client.callTool({ name, arguments: input }, undefined, options);

seen.hello = [client.getServerVersion(), client.getServerCapabilities(), client.getInstructions()];
seen.tools = await client.listTools();
seen.prompts = await client.listPrompts();
seen.resources = await client.listResources();
seen.templates = await client.listResourceTemplates();
seen.results = [
  await call("trigger-sampling-request", { prompt: "Write a haiku." }),
  await call("trigger-elicitation-request"),
  await call("echo", { message: "héllo <b>" }),
  await call("get-sum", { a: 2, b: 3.5 }),
  await call("get-sum", { a: "two" }),
  await call("get-tiny-image"),
  await call("get-structured-content", { location: "Chicago" }),
  await call("get-annotated-message", { messageType: "error", includeImage: true }),
  await call("get-resource-links", { count: 2 }),
  await call("trigger-long-running-operation", { duration: 0.15, steps: 3 }, { onprogress() {} }),
];
seen.prompt = await client.getPrompt({ name: "args-prompt", arguments: { city: "Oslo" } });
seen.resource = await client.readResource({ uri: seen.resources.resources[0].uri });
seen.completion = await client.complete({
  ref: { type: "ref/prompt", name: "completable-prompt" },
  argument: { name: "department", value: "E" },
});

const abort = new AbortController();
const before = seen.progress.length;
const options = { signal: abort.signal, onprogress: () => abort.abort("enough") };
seen.cancelled = await call("trigger-long-running-operation", { duration: 0.6, steps: 2 }, options).catch(String);
const { progressToken } = seen.progress[before];
seen.afterwards = await call("trigger-long-running-operation", { duration: 0.4, steps: 1 });
seen.cancelledWasAnswered = answered.has(progressToken);
seen.progress.length = before + 1;

await transport.terminateSession?.();
await client.close();
console.log(JSON.stringify(seen));
