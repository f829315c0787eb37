// The bundler's settings: Paperclip supplies the `paperclip:` modules, and the engine knows today's syntax.

export default { external: [/^paperclip:/], transform: { target: "es2024" } };
