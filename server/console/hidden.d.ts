// The server makes hidden.js from server/src/visible.rs, so that a terminal and the console mark the same characters.

/** A character class, for a regular expression with the `u` flag. */
declare const hidden: string;
export default hidden;
