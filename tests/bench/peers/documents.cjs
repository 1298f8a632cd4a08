// Usage: node documents.cjs LIBRARIES SCRIPT INPUT [--cpu]. Runs a script of the current folder, and prints its result.
// With --cpu, the milliseconds of CPU time follow.
const { existsSync, readFileSync, writeFileSync } = require("node:fs");

const [libraries, script, input, wantsCpu] = process.argv.slice(2);

function library(name, ...needs) {
  const module = { exports: {} };
  const source = readFileSync(`${libraries}/${name}/index.js`, "utf8");
  const body = `var ${name};${source}\n;return ${name} ?? module.exports`;
  return new Function("module", "exports", "JSZip", body)(module, module.exports, ...needs);
}

function presentations() {
  return class extends library("PptxGenJS", library("JSZip")) {
    addSlide() {
      const slide = super.addSlide();
      const addImage = slide.addImage.bind(slide);
      slide.addImage = ({ path, ...place }) =>
        addImage({ ...place, data: `image/png;base64,${local(path).toString("base64")}` });
      return slide;
    }
    async writeFile({ fileName }) {
      writeFileSync(fileName, await this.write({ outputType: "nodebuffer" }));
      return fileName;
    }
  };
}

function workbooks() {
  const ExcelJS = library("ExcelJS");
  Object.getPrototypeOf(new ExcelJS.Workbook().xlsx).writeFile = async function (path) {
    writeFileSync(path, await this.writeBuffer());
  };
  return ExcelJS;
}

const local = (path) => readFileSync(path.replace("/src/", ""));
const [name, load] = {
  "workbook.js": ["ExcelJS", workbooks],
  "document.js": ["docx", () => library("docx")],
  "deck.js": ["PptxGenJS", presentations],
  "handout.js": ["PDFLib", () => library("PDFLib")],
  "protect.js": ["ExcelJS", workbooks],
  "form.js": ["PDFLib", () => library("PDFLib")],
}[script];
const body = `${readFileSync(script, "utf8").replace("export ", "")}\nreturn main()`;
const write = (path, base64) => writeFileSync(path, base64, "base64");
new Function(name, "input", "fs", "doc_write", body)(
  load(),
  JSON.parse(input),
  { existsSync, readFileSync: local },
  write,
).then((result) => {
  const { user, system } = process.cpuUsage();
  console.log(wantsCpu ? `${result} ${(user + system) / 1000}` : result);
});
