// The files beside this one are joined into one function of `host`, which natives.rs and engine.rs fill.
declare const host: {
  read(path: string): Uint8Array<ArrayBuffer>;
  write(path: string, bytes: Uint8Array): void;
  call(name: string, json: string): string;
  checkArchive(name: string, bytes: Uint8Array): void;
  encode(text: string): Uint8Array<ArrayBuffer>;
  decode(bytes: Uint8Array): string;
  log(line: string): void;
  sleep(milliseconds: number): void;
  random(size: number): Uint8Array;
  sha512(bytes: Uint8Array): Uint8Array;
  crc32(bytes: Uint8Array, before: number): number;
  deflate(bytes: Uint8Array, isRaw: boolean, level: number): Uint8Array;
  inflate(bytes: Uint8Array, isRaw: boolean): Uint8Array;
  library(global: string): (module: { exports: object }, exports: object, ...rest: unknown[]) => Foreign;
  input: unknown;
  env: Record<string, string>;
  cwd: string;
  mayCallMain: boolean;
};

// biome-ignore lint/suspicious/noExplicitAny: the libraries' types are not installed, and a script's values have none
type Foreign = any;

declare function queueMicrotask(callback: () => void): void;
declare const performance: { now(): number };
interface ErrorConstructor {
  stackTraceLimit: number;
}
interface Uint8ArrayConstructor {
  fromHex(text: string): Uint8Array<ArrayBuffer>;
  fromBase64(text: string): Uint8Array<ArrayBuffer>;
}
interface Uint8Array {
  toHex(): string;
  toBase64(options?: object): string;
}
