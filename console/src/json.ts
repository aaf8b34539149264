// JSON in which each number keeps its spelling and each map its keys and their order,
// and text in which no character hides.

import { LosslessNumber, parse } from "lossless-json";

/** JavaScript would respell 1.0, -0.0 or 1e-07, and round an integer above 2^53. */
function parseNumber(digits: string): number | LosslessNumber {
  const number = Number(digits);
  return String(number) === digits ? number : new LosslessNumber(digits);
}

/**
 * An object moves keys like "10" to its front, and takes "__proto__" for no key at all.
 * So every string is parsed with one more character before it, which `unmarked` takes off again.
 */
export function parseJson(text: string): unknown {
  let quotes = 0;
  const marked = text.replace(/\\.|"/g, (found) => (found === '"' && quotes++ % 2 === 0 ? '"_' : found));
  try {
    return unmarked(parse(marked, null, parseNumber));
  } catch (fault) {
    parse(text); // throws the same fault, at its place in the text as it was written
    throw fault;
  }
}

function unmarked(value: unknown): unknown {
  if (typeof value === "string") return value.slice(1);
  if (Array.isArray(value)) return value.map(unmarked);
  if (!isMap(value)) return value;
  const entries = Object.entries(value).map(([key, member]) => [key.slice(1), unmarked(member)] as const);
  const map = Object.fromEntries(entries);
  const isInOrder = Object.keys(map).every((key, at) => key === entries[at]?.[0]);
  return isInOrder ? map : new Proxy(map, { ownKeys: () => entries.map(([key]) => key) });
}

const isMap = (value: unknown): value is object => typeof value === "object" && value !== null && !(value instanceof LosslessNumber);

/** The library's own writer takes any map with the key "isLosslessNumber" for a number, and so hides it. */
export function formatJson(value: unknown, indent = 0, depth = 0): string {
  if (value instanceof LosslessNumber) return value.toString();
  if (!isMap(value)) return JSON.stringify(value) ?? "null";
  const format = (member: unknown) => formatJson(member, indent, depth + 1);
  const lineAt = (level: number) => (indent ? `\n${" ".repeat(indent * level)}` : "");
  const members = Array.isArray(value)
    ? value.map(format)
    : Object.entries(value)
        .filter(([, member]) => member !== undefined)
        .map(([key, member]) => `${JSON.stringify(key)}:${indent ? " " : ""}${format(member)}`);
  const inside = members.length ? lineAt(depth + 1) + members.join(`,${lineAt(depth + 1)}`) + lineAt(depth) : "";
  return Array.isArray(value) ? `[${inside}]` : `{${inside}}`;
}

/** For a value that is calculated with, not shown. */
export function withPlainNumbers<T>(value: T): T {
  return JSON.parse(formatJson(value));
}

const HIDDEN = /(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** Writes control, bidi and invisible characters as the escapes that JSON has for them. */
export function visible(text: string): string {
  const escaped = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(HIDDEN, (character) => character.split("").map(escaped).join(""));
}
