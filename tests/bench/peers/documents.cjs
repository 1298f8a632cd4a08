// Usage: node documents.cjs LIBRARIES SCRIPT INPUT. Runs a script of examples/report in the current folder.
const { existsSync, readFileSync, writeFileSync } = require("node:fs");

const [libraries, script, input] = process.argv.slice(2);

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
}[script];
const body = `${readFileSync(script, "utf8").replace("export ", "")}\nreturn main()`;
const write = (path, base64) => writeFileSync(path, base64, "base64");
new Function(name, "input", "fs", "doc_write", body)(
  load(),
  JSON.parse(input),
  { existsSync, readFileSync: local },
  write,
).then(console.log);
