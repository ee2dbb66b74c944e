// Marks each table that is wider than its container, with a hint and a fade at the cut edge.
for (const container of document.querySelectorAll(".scroll")) {
  const hint = document.createElement("p");
  hint.className = "note scroll-hint";
  hint.textContent = "Scroll sideways for more columns →";
  container.before(hint);
  const updateHint = () => {
    const hiddenWidth = container.scrollWidth - container.clientWidth;
    hint.hidden = hiddenWidth < 2;
    container.tabIndex = hint.hidden ? -1 : 0;
    container.classList.toggle("cut-left", container.scrollLeft >= 2);
    container.classList.toggle("cut-right", hiddenWidth - container.scrollLeft >= 2);
  };
  // In the next frame, because the hint changes the layout that is being observed.
  const observer = new ResizeObserver(() => requestAnimationFrame(updateHint));
  observer.observe(container);
  observer.observe(container.firstElementChild);
  container.addEventListener("scroll", updateHint);
  updateHint();
}
