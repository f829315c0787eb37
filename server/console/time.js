// Times, in the viewer's zone. The exact one is in each element's title.

import { el } from "./dom.js";

const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "short" });
const OF_DAY = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const IN_FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

/** @param {string} time */
export const moment = (time) => el("time", { datetime: time, title: time }, IN_FULL.format(new Date(time)));

/** With no date, if it is today. @param {string} time */
export function clock(time) {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return isToday ? el("time", { datetime: time, title: time }, OF_DAY.format(new Date(time))) : moment(time);
}

/** Such as "3 min. ago", which stays true. @param {string} time */
export const relative = (time) => el("time", { datetime: time, title: time, class: "relative" }, distance(time));

/** @param {string} time */
function distance(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  if (unit) return RELATIVE.format(Math.round(seconds / unit[1]), unit[0]);
  return seconds > 1 ? "in under a minute" : "just now";
}

setInterval(() => {
  for (const time of document.querySelectorAll("time")) {
    const words = time.className === "relative" && distance(time.dateTime);
    if (words && words !== time.textContent) time.textContent = words;
  }
}, 10_000);
