// Keeps the counts, the time left and the inbox up to date. Every page works without it.
const root = document.body.dataset.root;
const inbox = document.getElementById("inbox");
const title = document.title;

async function get(path) {
  const response = await fetch(root + path, { redirect: "error", signal: AbortSignal.timeout(15000) });
  if (!response.ok && response.status != 404) throw new Error(response.statusText);
  return response;
}

async function card(id) {
  const html = await (await get(`/approvals/${id}`)).text();
  return new DOMParser().parseFromString(html, "text/html").getElementById(id);
}

// No card ever moves, or a tap meant for one request could approve the next.
async function refresh(ids) {
  for (const shown of inbox.querySelectorAll(".request:not(.settled)")) {
    if (ids.includes(shown.id)) continue;
    const now = await card(shown.id);
    if (now && !now.classList.contains("settled")) continue;
    const state = shown.querySelector(".state");
    state.replaceChildren(...(now ? now.querySelector(".state").childNodes : ["gone"]));
    shown.classList.add("settled");
    for (const button of shown.querySelectorAll("button")) button.disabled = true;
  }
  for (const id of ids) if (!document.getElementById(id)) inbox.append((await card(id)) ?? "");
}

async function pulse() {
  const offline = document.getElementById("offline");
  try {
    const { counts, stops, ids } = await (await get(`/pulse${inbox ? location.search : ""}`)).json();
    for (const badge of document.querySelectorAll("[data-count]")) {
      const count = counts[badge.dataset.count];
      badge.textContent = count > 99 ? "99+" : count;
      badge.hidden = !count;
    }
    document.title = counts.approvals ? `(${counts.approvals}) ${title}` : title;
    const changed = document.getElementById("changed");
    changed.hidden = stops == changed.dataset.stops;
    if (inbox) await refresh(ids);
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
  setTimeout(pulse, inbox && !document.hidden ? 2000 : 10000);
}

// Counted from the server's figure, so that a wrong clock in the browser doesn't matter.
function countDown() {
  for (const time of document.querySelectorAll("[data-left]")) {
    time.ends ??= Date.now() + time.dataset.left * 1000;
    const seconds = Math.round((time.ends - Date.now()) / 1000);
    const clock = new Date(Math.max(seconds, 0) * 1000).toISOString().slice(11, 19);
    if (seconds < 86400) time.textContent = seconds > 0 ? `${clock.replace(/^00:/, "")} left` : "expired";
  }
}

// After a verdict the next card takes its place, where a double tap would land.
if (inbox && document.querySelector("[role=status]")) {
  const buttons = inbox.querySelectorAll(".approve");
  for (const button of buttons) button.disabled = true;
  setTimeout(() => buttons.forEach((button) => (button.disabled = !!button.closest(".settled"))), 700);
}

pulse();
countDown();
setInterval(countDown, 1000);
