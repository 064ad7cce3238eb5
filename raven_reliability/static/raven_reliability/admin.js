"use strict";
// A long action goes on in slices. Wait a moment first, or the progress so far might never be painted.
setTimeout(() => document.getElementById("continue")?.submit(), 200);

// Swap the content rather than reload: a reload that fails would leave the browser's error page, for good.
async function refresh() {
    const live = document.getElementById("live");
    if (!document.hidden && getSelection().isCollapsed && !live.querySelector(":focus-visible")) {
        try {
            const response = await fetch(location.href, {signal: AbortSignal.timeout(20000)});
            if (response.redirected) return location.reload(); // logged out
            const page = new DOMParser().parseFromString(await response.text(), "text/html");
            live.replaceChildren(...page.getElementById("live").childNodes);
            live.classList.remove("is-stale");
        } catch {
            live.classList.add("is-stale");
        }
    }
    setTimeout(refresh, 5000);
}
if (document.getElementById("live")) setTimeout(refresh, 5000);
