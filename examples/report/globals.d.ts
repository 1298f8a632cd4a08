// What these scripts use of the runtime. The libraries' own types come with their packages on npm.
// biome-ignore lint/suspicious/noExplicitAny: see above
type Library = any;

declare const input: { rows: { region: string; local: string; units: number; price: number }[] };
declare const ExcelJS: Library, docx: Library, PptxGenJS: Library, PDFLib: Library;
declare const fs: { readFileSync(path: string): Uint8Array; existsSync(path: string): boolean };
declare function doc_write(path: string, base64: string): void;
declare function ooxml_unpack(call: { path: string }): { out_dir: string };
declare function ooxml_pack(call: { dir: string; out_path: string }): { path: string };
declare function fs_patch(call: { path: string; edits: { old: string; new: string }[] }): { applied: number };
