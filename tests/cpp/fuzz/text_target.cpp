#include <algorithm>
#include <cmath>

#include "data/schema_inference.h"
#include "files/file_source.h"
#include "files/output_file.h"
#include "targets.h"

namespace shoal::fuzz {
namespace {

using namespace std::string_view_literals;

std::vector<std::string> seeds() {
  std::string zipped = "label,x\n1,a\n0,b\n";
  OutputFile(scratch("a.gz")).encode(zipped);
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): long texts take several lines
  const std::vector<std::string_view> texts = {
      "label,price,user,when,tags,v\n1,2.5,\"a\"\"\nb\",2024-01-02T03:04:05.5+01:00,x|y,\"[1, 2]\"\n0,,7,,z,\"[3 "
      "4]\"\n",
      "Report;;\n\nlabel;price;n\r\nspam.;1.234,5;7,0\r\n;;\r\nham;2,5;8\r\n",
      "1\ta\t['p', 'q']\t1700000000\r0\tb\t[]\t1700000001\r",
      "\xff\xfel\0a\0b\0e\0l\0,\0x\0\n\0\x31\0,\0\xe9\0\n\0"sv,
      "label,sample_weight,city\nyes,2,K\xf6ln\nno,0.5,Rom\n",
      "{\"label\": true, \"a\": {\"b\": \"\\u00e9\", \"c\": [1.5, null]}, \"ids\": [\"x\", {\"y\": 1}]}\n{\"label\": "
      "0, \"z\": NaN}\n",
      "+1 qid:3 1:0.5 7:1 # note\n-1 1:2e3 9:1\n",
      "1 3:1 9:0.3\n0 4:1\n",
      "1 0:3:1 2:7:0.5 2:8:1\n0 1:4:2 0:3:1\n",
      "1 2.5 'a|u x y:2 c:rome |i:2 :0.5 z\n-1 |u x | w:3\n",
      zipped,
      "\x28\xb5\x2f\xfd\x00\x58\x61\x00\x00label,x\n1,a\n"sv};
  // NOLINTEND(bugprone-suspicious-missing-comma)
  std::vector<std::string> all;
  for (const std::string_view text : texts) {
    for (const char variant : {'\0', '\1'}) all.push_back(seed(variant, text));
  }
  return all;
}

bool run(unsigned variant, std::string_view input) {
  TextOptions options{.skip_bad_rows = (variant & 1U) != 0};
  if ((variant & 2U) != 0) options.header = (variant & 4U) != 0;
  if ((variant & 8U) != 0) options.format = std::array{"csv", "jsonl", "libsvm", "libsvm-bag"}.at(variant >> 1U & 3U);
  if ((variant & 16U) != 0) options.decimal = ',';
  if ((variant & 32U) != 0) options.skip_lines = 1;
  try {
    const FileSource source({put(scratch("rows"), input)}, options);
    const Schema schema = infer_schema(source, {}, (variant & 64U) != 0 ? GuessLevel::kPlain : GuessLevel::kFull);
    const bool with_label = (variant & 128U) == 0;
    const Rows rows = read_all(source, {.schema = schema, .with_label = with_label, .with_weight = with_label}, {});
    expect(std::all_of(rows.labels.begin(), rows.labels.end(), [](float label) { return label == 0 || label == 1; }),
           "a label is not binary");
    expect(std::none_of(rows.dense.begin(), rows.dense.end(), [](float value) { return std::isinf(value); }),
           "a value is infinite");
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    expect(message.find(scratch("rows").native()) != std::string_view::npos, "the error does not name the file");
    expect(message.find('\x1b') == std::string_view::npos, "the error could steer a terminal");
    return false;
  }
}

}  // namespace

Target text_target() { return {"text", seeds, run}; }

}  // namespace shoal::fuzz
