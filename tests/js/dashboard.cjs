// Uses the dashboard in Chromium as a person would, and leaves screenshots. The scene comes as JSON in the argument.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { writeFileSync } = require("node:fs");
const { chromium } = require("playwright-core");

const scene = JSON.parse(process.argv[2]);

/** @param {string[]} words */
const runward = (...words) => JSON.parse(execFileSync(scene.program, ["--json", ...words], { encoding: "utf8" }));

/** @typedef {import("playwright-core").Page} Page */

/** @param {Page} page @param {string | RegExp} words */
const sees = (page, words) => page.getByText(words).locator("visible=true").first().waitFor();

/** @param {Page} page @param {string} name */
async function portray(page, name) {
  for (const [look, width, colorScheme] of [["light", 1280, "light"], ["dark", 1280, "dark"], ["phone", 390, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${scene.pictures}/${name}-${look}.png`, fullPage: true, caret: "initial" });
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide for ${look}`);
  }
  await page.setViewportSize({ width: 1280, height: 800 });
}

/** @param {Page} page */
async function empty(page) {
  await page.goto(runward("ui").link);
  for (const [section, words] of [["Runs", "No runs yet"], ["Nodes", "No nodes yet"], ["Apps", "No apps yet"], ["Overview", "Nothing needs you"]]) {
    await page.getByRole("link", { name: section, exact: true }).click();
    await sees(page, words);
  }
  await portray(page, "empty");
}

/** @param {Page} page */
async function logIn(page) {
  const { url } = runward("show", scene.training);
  await page.goto(url);
  await sees(page, "Log in to runward");
  await portray(page, "door");
  const [{ link }, other] = [runward("ui"), await page.context().newPage()];
  await other.goto(link);
  await sees(other, "Waiting for approval");
  assert.ok(!other.url().includes("ticket"));
  await other.close();
  await sees(page, "fine-tune resnet");
  const stranger = await page.context().browser().newPage();
  await stranger.goto(link);
  await sees(stranger, "has been used");
  return new URL(link).origin;
}

/** @param {Page} page */
async function watch(page) {
  await page.locator("#stdout .c2", { hasText: "checkpoint" }).first().waitFor();
  await page.locator("figure", { hasText: "loss" }).first().waitFor();
  await page.locator("figure", { hasText: "GPU use" }).waitFor();
  await sees(page, "Placed");
  assert.equal((await page.locator("#stderr pre").textContent()).trim().split("\n").length, 1, "only the last frame shows");
  await portray(page, "run");
  writeFileSync(scene.signal, "");
  await sees(page, "<script>document.title='owned'</script>");
  assert.ok(!(await page.title()).includes("owned"));
  await page.keyboard.press("/");
  await page.keyboard.type("STEP=120 ");
  await page.keyboard.press("Enter");
  await page.locator(".matches > a").click();
  await page.waitForURL(/cursor=/);
  assert.match(await page.locator("#stdout pre").textContent(), /^step=120 /);
}

/** @param {Page} page @param {string} origin */
async function browse(page, origin) {
  const pages = [
    ["overview", "/", "systemctl restart shop"],
    ["runs", "/runs", "fine-tune resnet"],
    ["nodes", "/nodes", "Queue"],
    ["apps", "/apps", "preview"],
    ["evidence", "/evidence", "verifies"],
    ["delegation", `/runs/${scene.delegation}`, "+total = price * count"],
  ];
  for (const [name, path, words] of pages) {
    await page.goto(origin + path);
    await sees(page, words);
    await portray(page, name);
    if (name === "nodes") assert.equal(await page.locator("#node-dev .tile").count(), 4);
  }
  await page.goto(`${origin}/runs`);
  await page.getByLabel("State").selectOption("queued");
  await page.getByRole("button", { name: "Filter" }).click();
  await page.waitForURL(/state=queued/);
  await sees(page, "sweep");
  assert.equal(await page.locator(".row").count(), 1);
  await page.goto(`${origin}/runs/${scene.long}`);
  await sees(page, /\b5000\s*$/);
  await page.getByRole("link", { name: "Earlier" }).click();
  await sees(page, /^3001\s[^]*\s4000\s*$/);
}

/** @param {Page} page @param {string} origin */
async function decide(page, origin) {
  await page.goto(origin);
  const card = page.getByRole("article", { name: scene.waiting });
  await card.getByRole("button", { name: "Approve" }).click();
  await sees(page, "not the passphrase");
  assert.equal(runward("show", scene.waiting).state, "awaiting_approval");
  await card.getByText("Also grant").click();
  await card.getByLabel("Commands").fill("touch *");
  await card.getByLabel("Passphrase").fill(scene.passphrase);
  // What was typed outlasts a refresh that brings another request.
  const second = ask("reboot-the-shop");
  await sees(page, "reboot-the-shop");
  await page.keyboard.press("Enter");
  await sees(page, "The grant holds too");
  assert.equal(runward("show", scene.waiting).details.approver, "operator");
  assert.equal(runward("run", "--on", "prod", "--", "touch granted").state, "succeeded");
  await page.getByRole("article", { name: second }).getByLabel("A word").fill("Not today");
  await page.keyboard.press("Enter");
  await sees(page, "Nothing needs you");
  assert.match(runward("show", second).summary, /Not today/);
  await page.getByRole("button", { name: "Revoke" }).click();
  await sees(page, "Revoked");
  await page.getByText("Approve commands in advance").click();
  await page.getByLabel("Commands").fill("make *");
  await page.getByLabel("Passphrase").fill(scene.passphrase);
  await page.getByRole("button", { name: "Grant" }).click();
  await sees(page, "Granted on");
  assert.deepEqual(runward("grant", "ls").items.map((grant) => grant.commands), [["make *"]]);
  await page.goto(`${origin}/runs/${scene.training}`);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Stop" }).click();
  await page.locator("#summary .badge", { hasText: "stopped" }).waitFor();
}

/** @param {string} line */
function ask(line) {
  try {
    return runward("run", "--on", "prod", "--", line).run_id;
  } catch (awaiting) {
    return JSON.parse(awaiting.stdout).run_id;
  }
}

/** A preview, on the same host in the same browser, has nothing of the login. @param {Page} page @param {string} origin */
async function visitPreview(page, origin) {
  await page.goto(scene.preview.replace("127.0.0.1", new URL(origin).hostname));
  const found = await page.evaluate(async (dashboard) => {
    const read = await fetch(`${dashboard}/view/runs`, { credentials: "include" }).then((answer) => answer.text(), () => "");
    return document.cookie + JSON.stringify(localStorage) + read;
  }, origin);
  assert.equal(found, "{}");
  assert.deepEqual(await page.context().cookies(), []);
}

/** @param {Page} page */
async function shared(page) {
  await page.goto(scene.server);
  await page.getByLabel("Your token").fill(`${scene.token}x`);
  await page.keyboard.press("Enter");
  await sees(page, "token is unknown");
  await page.getByLabel("Your token").fill(` ${scene.token} `);
  await page.keyboard.press("Enter");
  await sees(page, "token:agent");
  await sees(page, "0 running");
  await page.goto(`${scene.server}/runs/${scene.training}`);
  await sees(page, "there is no run");
  await page.getByRole("button", { name: "Log out" }).click();
  await sees(page, "Your token");
}

/**
 * Clicks the first button named `name`, waits until `hasPageChanged` resolves, and clicks the same point again.
 * @param {Page} page @param {string} name @param {number} clickCount 2 for a double-click, 1 for a separate click
 * @param {() => Promise<unknown>} hasPageChanged
 */
async function clickTwice(page, name, clickCount, hasPageChanged) {
  await page.getByRole("button", { name, exact: true }).first().click();
  await hasPageChanged();
  await page.mouse.down({ clickCount });
  await page.mouse.up({ clickCount });
}

/** @param {Page} page */
async function repeatClicks(page) {
  const { link } = runward("ui");
  const actions = [];
  await page.clock.install();
  await page.goto(link);
  await page.getByRole("article", { name: scene.pendingIds[4] }).waitFor();
  await page.exposeFunction("recordAction", (action) => actions.push(action));
  await page.evaluate(() => document.addEventListener("submit", (event) => window.recordAction(event.target.getAttribute("action"))));
  const waitForRemoval = (index) => page.locator(`#approval-${scene.pendingIds[index]}`).waitFor({ state: "detached" });

  // A slow double-click outlasts the guard's timer.
  await clickTwice(page, "Deny", 2, () => waitForRemoval(0).then(() => page.clock.runFor(1000)));
  await page.getByLabel("Passphrase").first().fill(scene.passphrase);
  await clickTwice(page, "Approve", 2, () => waitForRemoval(1));
  await clickTwice(page, "Revoke", 2, () => page.locator("form.grant").nth(1).waitFor({ state: "detached" }));
  // With the clock paused, a separate click arrives within the guard's duration on any machine.
  await page.getByRole("button", { name: "Deny" }).first().click({ trial: true });
  await page.clock.pauseAt(await page.evaluate(() => Date.now() + 5000));
  await page.getByRole("button", { name: "Deny" }).first().hover();
  await page.mouse.down();
  await page.mouse.up();
  await sees(page, "Denied");
  while (await page.locator(`#approval-${scene.pendingIds[2]}`).count()) await page.clock.runFor(100);
  await page.mouse.down();
  await page.mouse.up();
  await page.clock.resume();

  await page.getByRole("button", { name: "Deny" }).first().click({ trial: true });
  assert.deepEqual(actions, ["/act/deny", "/act/approve", "/act/revoke", "/act/deny"]);
  const states = scene.pendingIds.map((id) => runward("show", id).state);
  assert.deepEqual(states.slice(2), ["denied", "awaiting_approval", "awaiting_approval", "awaiting_approval"]);
  assert.equal(runward("grant", "ls").items.length, 1);

  let dialogCount = 0;
  page.on("dialog", (dialog) => dialog.accept(String(++dialogCount)));
  await page.goto(`${new URL(link).origin}/runs/${scene.runningId}`);
  await page.getByRole("button", { name: "Stop" }).dblclick();
  await page.locator("#summary .badge", { hasText: "stopped" }).waitFor();
  assert.equal(dialogCount, 1);
}

async function main() {
  const browser = await chromium.launch({ executablePath: scene.chromium });
  const [page, faults] = [await (await browser.newContext()).newPage(), []];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => /^127.0.0.1$|\.localhost$/.test(new URL(request.url()).hostname) || faults.push(request.url()));
  try {
    if (scene.pendingIds) {
      await repeatClicks(page);
    } else if (!scene.training) {
      await empty(page);
    } else {
      const origin = await logIn(page);
      for (const step of [watch, browse, decide, visitPreview, shared]) await step(page, origin);
    }
    assert.deepEqual(faults, []);
  } finally {
    await page.screenshot({ path: `${scene.pictures}/last.png`, fullPage: true });
    await browser.close();
  }
}

main();
