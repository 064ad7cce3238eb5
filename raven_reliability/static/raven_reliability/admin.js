"use strict";
// A long action goes on in slices. Wait a moment first, or the progress so far might never be painted.
setTimeout(() => document.getElementById("continue")?.requestSubmit(), 200);

// A second click would cut off the answer to the first. Coming back to the page allows one again.
const confirmation = document.querySelector("form.confirm");
const allowConfirming = allowed => confirmation?.querySelector("button")?.toggleAttribute("disabled", !allowed);
confirmation?.addEventListener("submit", () => allowConfirming(false));
addEventListener("pageshow", () => allowConfirming(true));

// On a phone each row of a table is a card, whose cells carry the names of their columns.
const wordsOf = cell => [...cell.childNodes].map(node => node.textContent).join(" ").replace(/\s+/g, " ").trim();
function labelCells(page) {
    for (const table of page.querySelectorAll(".panel table, table#result_list")) {
        const names = [...table.tHead?.rows[0].cells ?? []].map(wordsOf);
        table.classList.add("cards");
        for (const cell of table.querySelectorAll("tbody > tr > *")) {
            const isBlank = ["", "-"].includes(cell.textContent.trim()) && !cell.querySelector("input, img");
            if (isBlank) cell.classList.add("blank");
            else if (names[cell.cellIndex] && cell.colSpan === 1) cell.dataset.label = names[cell.cellIndex];
        }
    }
}
labelCells(document);

const REFRESH_MS = 5000, STALE_MS = 3 * REFRESH_MS, TIMEOUT_MS = 20000;
const live = document.getElementById("live");
let readAt = Date.now(), triedAt = readAt, failed = false, busy = false;

// Replace only what differs, so that a selection and the keyboard's focus outlast a refresh.
function updateChildren(shown, fresh) {
    const before = [...shown.childNodes], after = [...fresh.childNodes];
    before.forEach((node, index) => {
        if (!after[index]) node.remove();
        else if (node.cloneNode().isEqualNode(after[index].cloneNode())) updateChildren(node, after[index]);
        else node.replaceWith(after[index]);
    });
    shown.append?.(...after.slice(before.length));
}

// What is being read stays where it is, though a card comes or goes above it. Safari does not see to that itself.
function keepingPlace(change) {
    const top = element => element.getBoundingClientRect().top;
    const inView = scrollY ? [...live.querySelectorAll("*")].filter(one => one.offsetHeight && top(one) >= 0) : [];
    const places = inView.map(element => [element, top(element)]);
    change();
    const [kept, was] = places.find(([element]) => element.isConnected) ?? [];
    if (kept) scrollBy(0, top(kept) - was);
}

// Fetch rather than reload: a reload that fails would leave the browser's error page, for good.
async function refresh() {
    busy = true;
    triedAt = Date.now();
    try {
        const response = await fetch(location.href, {signal: AbortSignal.timeout(TIMEOUT_MS)});
        if (response.redirected) location.reload(); // logged out
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        labelCells(page);
        keepingPlace(() => updateChildren(live, page.getElementById("live")));
        readAt = triedAt;
        failed = false;
    } catch {
        failed = true;
    }
    busy = false;
    showStaleness();
}

// By age as well, since a hidden tab, a sleeping machine and a request that hangs all report no failure.
function showStaleness() {
    const isStale = failed || Math.abs(Date.now() - readAt) > STALE_MS;
    if (isStale !== live.classList.contains("is-stale")) keepingPlace(() => live.classList.toggle("is-stale"));
}

function tick() {
    showStaleness();
    if (!document.hidden && !busy && Math.abs(Date.now() - triedAt) >= REFRESH_MS) refresh();
}

if (live) {
    setInterval(tick, 500);
    document.addEventListener("visibilitychange", tick);
}
