// What the browser's scripts share. `in_a_browser` starts them, and sets the variables.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(new URL("../../../target/node/", import.meta.url));
const { chromium, firefox } = require("playwright-core");
const { BINARY, SCREENSHOTS, ONLY = "" } = process.env;
const PATIENCE_MS = 60_000;

export const { ORIGIN: origin, DROVEWAY_TOKEN: adminToken } = process.env;
export const cli = (...args) =>
  execFileSync(BINARY, args, { encoding: "utf8", maxBuffer: 1 << 28, stdio: "pipe" }).trim();
export const state = (id) => JSON.parse(cli("get", id, "--json"));
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
export const range = (count) => [...Array(count).keys()];
export const expression = (text) => `\${{ ${text} }}`;

export function withFile(workflow, before, ...after) {
  fs.writeFileSync("w.json", JSON.stringify(workflow));
  return cli(...before, "w.json", ...after);
}
export const submit = (workflow, ...args) => withFile(workflow, ["submit"], ...args);

export async function until(what, holds) {
  for (const began = Date.now(); !(await holds()); await pause(100)) {
    assert.ok(Date.now() - began < PATIENCE_MS, `it never happened that ${what}`);
  }
}

const faults = [];
const tabs = new Set();

/** From 1.65, Playwright sends a command that Debian's Firefox does not know. */
export async function launch(name = "chromium") {
  const browser = await (name === "firefox"
    ? firefox.launch({ channel: "moz-firefox", executablePath: "/usr/bin/firefox-esr" })
    : chromium.launch({ executablePath: "/usr/bin/chromium" }));
  const settings = { viewport: { width: 1280, height: 800 }, ignoreHTTPSErrors: true };
  const context = await browser.newContext(
    name === "firefox" ? settings : { ...settings, timezoneId: "America/New_York" },
  );
  context.setDefaultTimeout(PATIENCE_MS);
  return context;
}

export async function finish(context) {
  await context.browser().close();
  process.exit(0);
}

export async function openTab(context, base = origin) {
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (message.type() === "error" && !/Failed to load resource/.test(message.text())) faults.push(message.text());
  });
  page.on(
    "request",
    (request) => /^(data|blob):/.test(request.url()) || request.url().startsWith(base) || faults.push(request.url()),
  );
  page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : faults.push(dialog.message())));
  page.on("close", () => tabs.delete(page));
  tabs.add(page);
  return {
    page,
    see: (text, within = "body") => page.locator(within).getByText(text).filter({ visible: true }).first().waitFor(),
    link: (name) => page.getByRole("link", { name }).first(),
    button: (name) => page.getByRole("button", { name, exact: true }).first(),
    card: (name) => page.getByRole("region", { name, exact: true }),
    visit: (route) => page.evaluate((hash) => location.assign(hash), `#/${route}`),
    async signIn(token) {
      await page.getByLabel("Token").fill(token.trim());
      await page.keyboard.press("Enter");
    },
    /** Reaches it with the Tab key alone. */
    async press(control, key = "Enter") {
      await until("the control is enabled", () => control.isEnabled());
      const element = await control.elementHandle();
      for (let presses = 0; !(await element.evaluate((own) => own === document.activeElement)); presses++) {
        assert.ok(presses < 300, "the Tab key does not reach it");
        await page.keyboard.press("Tab");
      }
      await page.keyboard.press(key);
    },
  };
}

export async function signedInTab(context, token = adminToken, base = origin) {
  const tab = await openTab(context, base);
  await tab.page.goto(`${base}/#token=${token.trim()}`);
  await tab.button("Sign out").waitFor();
  return tab;
}

/** Checks the page with axe in both themes, and that it fits a phone. */
export async function review(page, name) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(require("axe-core").source);
  for (const [colorScheme, width] of [
    ["dark", 375],
    ["light", 1280],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    assert.deepEqual(
      serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`),
      [],
    );
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, `${name} is too wide`);
  }
}

export async function step(name, work) {
  if (!name.includes(ONLY)) return;
  const began = Date.now();
  await work().catch(async (error) => {
    for (const page of tabs)
      console.error(
        `${name} failed with this page:\n${(await page.innerText("body")).replace(/\s*\n\s*/g, " | ")}\n`,
        faults,
      );
    throw error;
  });
  assert.deepEqual(faults, []);
  console.log(`${name}: ${Date.now() - began} ms`);
}
