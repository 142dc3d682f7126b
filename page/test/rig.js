// The binary, real Envoys and a headless browser, all on loopback.

import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

/** Only a hung test gets this far: nothing here asserts on speed. */
const PATIENCE_MS = 90_000;

/** @param {string} variable */
export function given(variable) {
  const value = process.env[variable];
  if (!value) throw new Error(`${variable} is not set: run tests/real.sh`);
  return value;
}

/**
 * A tab, with a record of its requests and of anything that went wrong in it.
 * @param {import("playwright-core").BrowserContextOptions} options
 * @param {string} host the one name that resolves, to loopback
 */
export async function openBrowser(options, host = "127.0.0.1") {
  const browser = await chromium.launch({
    executablePath: given("CHROMIUM_BIN"),
    args: [`--host-resolver-rules=MAP ${host} 127.0.0.1, MAP * ~NOTFOUND`, "--no-proxy-server"],
  });
  const page = await browser.newPage(options);
  page.setDefaultTimeout(PATIENCE_MS);
  const seen = { requests: /** @type {string[]} */ ([]), faults: /** @type {string[]} */ ([]), loads: 0 };
  page.on("request", (request) => seen.requests.push(request.url()));
  page.on("load", () => seen.loads++);
  page.on("pageerror", (error) => seen.faults.push(error.message));
  page.on("console", (message) => {
    if (!message.text().startsWith("Failed to load resource")) seen.faults.push(message.text());
  });
  const sees = (/** @type {string | RegExp} */ text) => page.getByText(text).first().waitFor();
  return { browser, page, seen, sees };
}

export class Rig {
  directory = mkdtempSync(join(tmpdir(), "rollcall-page-"));
  /** @type {import("node:child_process").ChildProcess[]} */
  children = [];
  addresses = { xds: "127.0.0.1:0", http: "127.0.0.1:0" };

  /** Starts the server, on the ports that it had before. */
  async serve() {
    const { xds, http } = this.addresses;
    const ports = [`--xds-addr=${xds}`, `--http-addr=${http}`, "--grpc-addr=127.0.0.1:0"];
    const flags = ["serve", "--dir", this.directory, "--log-format=json", ...ports];
    const server = spawn(given("ROLLCALL_BIN"), flags, { stdio: ["ignore", "ignore", "pipe"] });
    this.children.push(server);
    this.addresses = await new Promise((resolve, reject) => {
      let last = "";
      createInterface(server.stderr)
        .on("line", (line) => {
          last = line;
          if (line.includes('"message":"listening"')) resolve(JSON.parse(line));
        })
        .on("close", () => reject(new Error(`the server ended: ${last}`)));
    });
    return server;
  }

  /** @param {string} id */
  envoy(id) {
    const flags = ["bootstrap", "--id", id, "--xds-addr", this.addresses.xds];
    const bootstrap = execFileSync(given("ROLLCALL_BIN"), flags, { encoding: "utf8" });
    const options = ["--concurrency", "1", "--disable-hot-restart", "--config-yaml", bootstrap];
    const envoy = spawn(given("ENVOY_BIN"), options, { stdio: "ignore" });
    this.children.push(envoy);
    return envoy;
  }

  /**
   * @param {string} name
   * @param {object[]} resources
   */
  apply(name, ...resources) {
    const object = {
      apiVersion: "rollcall.dev/v1alpha1",
      kind: "XdsConfig",
      metadata: { name },
      spec: { resources },
    };
    this.write(name, JSON.stringify(object));
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  write(name, text) {
    const path = join(this.directory, name);
    writeFileSync(`${path}.new`, text);
    renameSync(`${path}.new`, `${path}.json`);
  }

  /** @param {string} name */
  remove(name) {
    rmSync(join(this.directory, `${name}.json`));
  }

  close() {
    for (const child of this.children) child.kill("SIGKILL");
    rmSync(this.directory, { recursive: true });
  }
}

/**
 * @param {string} name
 * @param {object} fields
 */
export const cluster = (name, fields = {}) => ({
  "@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster",
  name,
  connect_timeout: "1s",
  ...fields,
});
