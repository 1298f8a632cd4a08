// Usage: node restate.mjs PORT. The engine workloads as a Restate service: each step adds one.
import { createServer } from "node:http2";
import { createEndpointHandler, RestatePromise, service } from "@restatedev/restate-sdk";

const steps = service({
  name: "steps",
  handlers: {
    add: async (_context, n) => n + 1,
    // Each step goes through the server to any worker, as a node of Droveway does.
    dispatched: async (context, { n, length }) => {
      for (let step = 0; step < length; step++) n = await context.serviceClient(steps).add(n);
      return n;
    },
    // Each step is journaled, but stays in this process.
    inline: async (context, { n, length }) => {
      for (let step = 0; step < length; step++) n = await context.run(`s${step}`, () => n + 1);
      return n;
    },
    fan: async (context, { length }) => {
      const ones = await RestatePromise.all(Array.from({ length }, () => context.serviceClient(steps).add(0)));
      return ones.reduce((sum, one) => sum + one);
    },
  },
});

const handler = createEndpointHandler({ services: [steps], logger: () => {} });
createServer(handler).listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening"));
