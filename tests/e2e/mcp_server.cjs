// An MCP server on the official SDK, with every kind of result and the schemas that providers refuse.
const { createServer } = require("node:http");
const { Server } = require("@modelcontextprotocol/sdk/server/index.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { CallToolRequestSchema, ListToolsRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

const [port, image] = process.argv.slice(2);
const by = (key) => ({ properties: { [key]: { type: "string" } }, required: [key] });
const pages = [
  { tools: [{ name: "find", inputSchema: { type: "object", anyOf: [by("id"), by("name")] } }], nextCursor: "1" },
  { tools: [{ name: "bare" }] },
];
const result = {
  content: [
    { type: "text", text: "successfully downloaded" },
    { type: "image", mimeType: "image/png", data: image },
    { type: "resource", resource: { uri: "repo://a.txt", text: "the file itself" } },
    { type: "resource_link", uri: "repo://b.txt", name: "b" },
  ],
  structuredContent: { count: 42 },
};

createServer(async (request, response) => {
  const server = new Server(
    { name: "all", version: "1" },
    { capabilities: { tools: {} }, instructions: "Find first." },
  );
  server.setRequestHandler(ListToolsRequestSchema, ({ params }) => pages[params?.cursor ?? 0]);
  server.setRequestHandler(CallToolRequestSchema, () => result);
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
}).listen(Number(port), "127.0.0.1", () => console.log("listening"));
