// Keeps the page's regions filled with what the server renders, and sends its forms. Both go with the login.

const LOGIN = "runward.login";
const THEME = "runward.theme";

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** What ends each region's loop, and what wakes it. @type {Map<HTMLElement, {source: string, end: AbortController, wake: () => void, repeats: boolean}>} */
const loops = new Map();

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
function ask(path, options) {
  return fetch(path, { ...options, headers: { authorization: `Bearer ${localStorage.getItem(LOGIN)}` } });
}

/** @param {Response} response */
async function complaint(response) {
  const { message, fix } = (await response.json()).error;
  return `${message[0].toUpperCase()}${message.slice(1)}. ${fix}`.replaceAll("`", "");
}

/** @param {string} why */
function showDoor(why) {
  for (const { end } of loops.values()) end.abort();
  document.body.classList.add("out");
  byId("page").replaceChildren();
  byId("door").hidden = false;
  byId("why").textContent = why;
  byId("door").querySelector("input")?.focus();
}

/**
 * Makes the children of `old` those of `fresh`, and keeps the nodes that it can, with their focus and what was typed.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  /** @param {Node} node */
  const key = (node) => (node instanceof Element ? `${node.tagName}#${node.id}` : node.nodeName);
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(key));
  [...old.childNodes].filter((node) => !keys.has(key(node))).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present || key(present) !== key(node)) old.insertBefore(node, present ?? null);
    else if (present instanceof HTMLElement && node instanceof HTMLElement) update(present, node);
    else if (!present.isEqualNode(node)) present.replaceWith(node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
}

/**
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
function update(old, fresh) {
  if (old.matches("form[method=post]") && old.querySelector("[type=password]")) return;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.dataset.src) return;
  if (old.role !== "log") return morph(old, fresh);
  // A log holds still for whoever has scrolled up or is selecting in it.
  const selection = getSelection();
  const isRead = old.scrollHeight - old.scrollTop - old.clientHeight > 30 || (!selection?.isCollapsed && old.contains(selection?.anchorNode ?? null));
  if (isRead && "follow" in old.dataset) {
    old.onscroll = old.onblur = () => update(old, fresh);
  } else if (!old.isEqualNode(fresh)) {
    old.onscroll = old.onblur = null;
    old.replaceChildren(...fresh.childNodes);
    if ("follow" in old.dataset) old.scrollTop = old.scrollHeight;
  }
}

/** How long pointer clicks on actions are ignored after the page's actions have changed, in milliseconds. */
const CLICK_GUARD_DURATION = 700;
const ACTION_BUTTONS = "form[method=post] button";
const clickGuard = { actions: "", isActive: false, timer: 0 };

/**
 * When a request disappears, the next one's button moves under the pointer. A click that was aimed at the first
 * request must not decide the second.
 */
function updateClickGuard() {
  const forms = [...document.querySelectorAll("form[method=post]")];
  const actions = forms.map((form) => `${form.getAttribute("action")} ${form.querySelector("[name=id]")?.getAttribute("value")}`).join();
  if (actions !== clickGuard.actions) {
    clickGuard.actions = actions;
    clickGuard.isActive = true;
    clearTimeout(clickGuard.timer);
    clickGuard.timer = window.setTimeout(() => {
      clickGuard.isActive = false;
      updateClickGuard();
    }, CLICK_GUARD_DURATION);
  }
  for (const button of document.querySelectorAll(ACTION_BUTTONS)) button.ariaDisabled = clickGuard.isActive ? "true" : null;
}

// `detail` is the click count. It is 0 for the keyboard, which acts on the focused form wherever that form has moved.
document.addEventListener("click", (event) => {
  const isAction = event.target instanceof Element && event.target.closest(ACTION_BUTTONS);
  if (isAction && (event.detail > 1 || (event.detail === 1 && clickGuard.isActive))) event.preventDefault();
});

/** @type {WeakSet<Element>} */
const followed = new WeakSet();

/** Starts and ends loops, so that each region has one, and puts the page in order after a change. */
function settle() {
  for (const [region, { source, end }] of loops) {
    if (region.isConnected && region.dataset.src === source) continue;
    end.abort();
    loops.delete(region);
  }
  for (const region of document.querySelectorAll("[data-src]")) {
    if (region instanceof HTMLElement && !loops.has(region)) keepFilled(region);
  }
  for (const log of document.querySelectorAll("[data-follow]")) {
    if (!followed.has(log)) log.scrollTop = log.scrollHeight;
    followed.add(log);
  }
  updateClickGuard();
  const waiting = Number(document.querySelector("[data-waiting]")?.getAttribute("data-waiting"));
  const title = document.querySelector("[data-title]")?.getAttribute("data-title");
  document.title = `${waiting ? `(${waiting}) ` : ""}${title ? `${title} · ` : ""}runward`;
}

/** @param {HTMLElement} region */
async function keepFilled(region) {
  const loop = { source: region.dataset.src ?? "", end: new AbortController(), wake: () => {}, repeats: true };
  loops.set(region, loop);
  const url = new URL(loop.source, location.origin);
  for (let isFirst = true; !loop.end.signal.aborted; ) {
    let again = "3000";
    try {
      const response = await ask(url.href, { signal: loop.end.signal });
      if (response.status === 401) localStorage.removeItem(LOGIN);
      if (response.status === 401) return showDoor(`${(await complaint(response)).split(". ")[0]}.`);
      byId("offline").hidden = response.ok;
      if (response.ok) {
        const fresh = document.createElement("template");
        fresh.innerHTML = `<div>${await response.text()}</div>`;
        const holder = /** @type {HTMLElement} */ (fresh.content.firstElementChild);
        const { again: pause, seen } = /** @type {HTMLElement} */ (holder.firstElementChild).dataset;
        if (seen) url.searchParams.set("seen", seen);
        again = pause ?? "";
        morph(region, holder);
        settle();
        if (isFirst && region.id === "page") document.getElementById(location.hash.slice(1))?.scrollIntoView();
        isFirst = false;
      }
    } catch {
      if (!loop.end.signal.aborted) byId("offline").hidden = false;
    }
    await new Promise((resolve) => {
      loop.wake = () => resolve(null);
      loop.repeats = again !== "";
      if (again) setTimeout(loop.wake, document.hidden ? 30000 : Number(again));
    });
  }
}

function refresh() {
  for (const region of [byId("page"), byId("waiting")]) loops.get(region)?.wake();
}

/** @param {string} words */
function toast(words) {
  byId("toast").textContent = words;
  setTimeout(() => byId("toast").textContent === words && byId("toast").replaceChildren(), 6000);
}

/**
 * @param {HTMLFormElement} form
 * @param {URLSearchParams} fields
 */
async function act(form, fields) {
  const [button, error, passphrase] = [form.querySelector("button"), form.querySelector(".error"), form.querySelector("[type=password]")];
  if (!button || button.disabled || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  // What is folded away is not seen, and so must not be signed.
  if (form.querySelector("details:not([open])")) fields.delete("patterns");
  if (passphrase instanceof HTMLInputElement) passphrase.value = "";
  button.disabled = true;
  try {
    const response = await ask(form.getAttribute("action") ?? "", { method: "POST", body: fields });
    const words = response.ok ? (await response.json()).summary : await complaint(response);
    if (error) error.textContent = response.ok ? "" : words;
    if (response.ok || !error) toast(words);
    if (response.ok) form.reset();
    if (response.ok) byId("page").focus({ preventScroll: true });
  } catch {
    toast("runward did not answer. Look at the run before you try again.");
  }
  button.disabled = false;
  refresh();
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const fields = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value));
  if (fields.has("token")) {
    localStorage.setItem(LOGIN, fields.get("token")?.replace(/[^!-~]/g, "") ?? "");
    location.reload();
  } else if (form.method === "post") {
    act(form, fields);
  } else {
    location.assign(`${location.pathname}?${fields}${form.getAttribute("action") ?? ""}`);
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key !== "/" || !(search instanceof HTMLElement) || document.activeElement?.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
});

document.addEventListener("visibilitychange", () => [...loops.values()].forEach(({ wake, repeats }) => repeats && !document.hidden && wake()));

// A tab that was waiting at the door gets in when another has logged in.
addEventListener("storage", (event) => event.key === LOGIN && event.newValue && location.reload());
addEventListener("hashchange", () => location.hash.startsWith("#ticket=") && location.reload());

byId("logout").onclick = async () => {
  await ask("/act/logout", { method: "POST" }).catch(() => {});
  localStorage.removeItem(LOGIN);
  showDoor("");
};

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, (document.documentElement.dataset.theme = theme === system ? "" : theme));
};

const { home } = document.documentElement.dataset;
let refusal = "";
if (location.hash.startsWith("#ticket=")) {
  const body = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname + location.search);
  const response = await fetch("/act/login", { method: "POST", body });
  if (response.ok) localStorage.setItem(LOGIN, (await response.json()).login);
  else refusal = await complaint(response);
}
if (home && location.hostname !== home && !localStorage.getItem(LOGIN)) {
  location.replace(Object.assign(new URL(location.href), { hostname: home }));
} else if (localStorage.getItem(LOGIN)) {
  byId("page").dataset.src = `/view${location.pathname}${location.search}`;
  settle();
} else {
  showDoor(refusal);
}
