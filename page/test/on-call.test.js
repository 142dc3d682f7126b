// What somebody on call meets: things that go away, broken files, a slow link and a hung server.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cluster, openBrowser, Rig } from "./rig.js";

const { browser, page, seen, sees } = await openBrowser({ viewport: { width: 1200, height: 700 } });
const rig = new Rig();
after(async () => {
  rig.close();
  await browser.close();
});
for (let number = 10; number < 70; number++) rig.apply(`app-${number}`, cluster(`app-${number}`));
const server = await rig.serve();
rig.envoy("stays");

const link = (/** @type {string} */ name) => page.getByRole("link", { name, exact: true });
const heading = (/** @type {string} */ name) => page.getByRole("heading", { name, exact: true }).waitFor();
const row = (/** @type {string} */ name) => page.getByRole("row").filter({ has: link(name) });
const go = (/** @type {string} */ hash) => page.goto(`http://${rig.addresses.http}/#/${hash}`);
const box = page.getByRole("searchbox");

/** @param {RegExp} words */
async function saysAndStaysLive(words) {
  await page.getByRole("alert").getByText(words).waitFor();
  await sees(/^Live$/);
}

test("a deleted object, a proxy that leaves and a long filter keep the view, and it stays live", async () => {
  const leaves = rig.envoy("leaves");
  rig.apply("doomed", cluster("doomed"));
  await go("objects/xdsconfigs/default/doomed");
  await sees("2/2");
  rig.remove("doomed");
  await saysAndStaysLive(/^This object has been deleted\. What you see is from/);
  await heading("default/doomed");

  await go("proxies/default%2Fleaves");
  await heading("default/leaves");
  leaves.kill("SIGKILL");
  await saysAndStaysLive(/^This proxy has left\. What you see is from/);
  await heading("default/leaves");

  await go(`objects?filter=${"a+".repeat(20)}`);
  await saysAndStaysLive(/^The filter is not applied: a filter has at most 16 words/);
  await row("default/app-10").waitFor();
  await box.fill("app-42");
  await link("1 All").waitFor();
  assert.equal(await page.getByRole("alert").textContent(), "");
});

test("an object whose file is broken is not green, and a new file that does not parse is shown", async () => {
  await go("objects");
  await row("default/app-11").locator(".badge.good").waitFor();
  rig.write("app-11", "{broken");
  rig.write("fresh", "{broken");
  await row("default/app-11").getByText("SourceError").waitFor();
  assert.equal(await row("default/app-11").locator(".badge.good").count(), 0);
  await sees("1 file cannot be read");
  assert.match(String(await page.locator(".files p").textContent()), /fresh\.json/);
  rig.remove("fresh");
  await page.locator(".files").waitFor({ state: "detached" });
});

test("a proxy's view has an invalid object whose last good generation it runs", async () => {
  const typos = Object.fromEntries(Array.from({ length: 40 }, (_, number) => [`typo_${number}`, 1]));
  rig.apply("app-12", cluster("app-12", typos));
  await go("proxies/default%2Fstays");
  await row("default/app-12").getByText("Invalid", { exact: true }).waitFor();
  await row("default/app-12").getByText("keeps the last good one").waitFor();
  assert.equal(await page.locator(".summary .badge").textContent(), "UpToDate");
});

test("a click on a row's error opens it, and findings that do not fit are counted", async () => {
  await go("objects");
  await row("default/app-12").locator(".note").click();
  await heading("default/app-12");
  const findings = await page.locator(".findings li").allTextContents();
  assert.equal(findings.pop(), `and ${40 - findings.length} more`);
  assert.ok(findings.every((finding) => !finding.endsWith("…")));
});

test("on a slow link, Enter in the filter waits for the new list", async () => {
  await go("objects");
  await row("default/app-10").waitFor();
  let release = () => {};
  const held = new Promise((resolve) => {
    release = () => resolve(undefined);
  });
  await page.route(/filter=/, (route) => held.then(() => route.continue()).catch(() => {}));
  await box.fill("app-42");
  await box.press("Enter");
  await page.keyboard.press("Enter");
  assert.match(page.url(), /filter=app-42$/);
  release();
  await page.locator("a.row:focus").waitFor();
  await page.keyboard.press("Enter");
  await heading("default/app-42");
  await page.unrouteAll();
});

test("Back and Next keep the reader's place, and the filter follows the address", async () => {
  const top = () => page.evaluate(() => scrollY);
  await go("objects?filter=app");
  await link("default/app-45").focus();
  const place = await top();
  assert.ok(place > 500);
  await page.keyboard.press("Enter");
  await heading("default/app-45");
  await page.goBack();
  await page.locator("a.row:focus").getByText("app-45").waitFor();
  assert.equal(await top(), place);

  await link("Next").click();
  await sees("51–60 of 60");
  assert.equal(await top(), 0);
  await box.fill("app-6");
  await link("10 All").waitFor();
  await page.goBack();
  await link("60 All").waitFor();
  assert.equal(await box.inputValue(), "app");
});

test("the filter knows the page's own words", async () => {
  rig.apply("app-13", cluster("app-13", { lb_policy: "CLUSTER_PROVIDED" }));
  await go("objects?filter=In+trouble");
  await link("3 All").waitFor();
  await go("proxies?filter=Rejecting");
  await link("1 Rejecting").waitFor();
});

test("a hung server is not live while its first request is still open", async () => {
  let failures = 0;
  page.on("requestfailed", () => failures++);
  server.kill("SIGSTOP");
  await sees(/^The server is not answering/);
  assert.deepEqual([await page.locator("#pulse").textContent(), failures], ["Not live", 0]);
  server.kill("SIGCONT");
  await sees(/^Live$/);
  assert.deepEqual(seen.faults, []);
});
