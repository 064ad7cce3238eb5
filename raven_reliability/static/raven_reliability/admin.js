"use strict";
// A long action goes on in slices. Wait a moment first, or the progress so far might never be painted.
setTimeout(() => document.getElementById("continue")?.submit(), 200);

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

// Fetch rather than reload: a reload that fails would leave the browser's error page, for good.
async function refresh() {
    busy = true;
    triedAt = Date.now();
    try {
        const response = await fetch(location.href, {signal: AbortSignal.timeout(TIMEOUT_MS)});
        if (response.redirected) location.reload(); // logged out
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        updateChildren(live, page.getElementById("live"));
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
    live.classList.toggle("is-stale", failed || Math.abs(Date.now() - readAt) > STALE_MS);
}

function tick() {
    showStaleness();
    if (!document.hidden && !busy && Math.abs(Date.now() - triedAt) >= REFRESH_MS) refresh();
}

if (live) {
    setInterval(tick, 500);
    document.addEventListener("visibilitychange", tick);
}
