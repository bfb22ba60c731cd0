// A classic script in <head>, so that the chosen theme holds before the first paint.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
