// Prints the events of all runs, with NATS's own client: npm install nats@2 && node watch.cjs nats://HOST:4222
const { connect } = require("nats");

/** @param {string} servers */
async function watch(servers) {
  const nats = await connect({ servers });
  const messages = nats.subscribe("droveway.events.default.*");
  await nats.flush();
  console.error("watching");
  for await (const message of messages) {
    /** @type {{time: string, type: string, subject?: string, data: {run: string}}[]} */
    const events = message.json();
    for (const { time, type, subject = "", data } of events) console.log(time, data.run, type, subject);
  }
}

watch(process.argv[2] ?? "nats://127.0.0.1:4222");
