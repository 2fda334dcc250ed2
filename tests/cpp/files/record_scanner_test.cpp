#include "files/record_scanner.h"

#include <rapidcheck.h>

#include "support/helpers.h"

namespace shoal {
namespace {

using Records = std::vector<std::vector<std::string>>;

Records scan(std::string text) {
  RecordScanner scanner;
  scanner.reset(text, ',', 1);
  Records records;
  while (scanner.next()) records.emplace_back(scanner.cells().begin(), scanner.cells().end());
  return records;
}

rc::Gen<std::string> tricky_text() {
  return rc::gen::container<std::string>(rc::gen::element('a', 'b', ',', '"', '\n', ' '));
}

TEST(RecordScanner, ReadsBackWhatAWriterQuoted) {
  EXPECT_TRUE(rc::check([] {
    const auto row = rc::gen::nonEmpty(rc::gen::container<std::vector<std::string>>(tricky_text()));
    const Records records = *rc::gen::scale(0.1, rc::gen::container<Records>(row));
    std::string text;
    for (const auto& record : records) {
      for (const std::string& cell : record) {
        const std::string quote = cell.find_first_of(",\"\n") == std::string::npos ? "" : "\"";
        text += quote;
        for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
        text += quote + ",";
      }
      text.back() = '\n';
    }
    RC_ASSERT(scan(text) == records);
  }));
}

TEST(RecordScanner, CuttingAtWholeRecordsChangesNothing) {
  EXPECT_TRUE(rc::check([] {
    const std::string text = *rc::gen::scale(0.4, tricky_text()) + "\n";
    Records whole;
    RC_PRE(message_of([&] { whole = scan(text); }) == "(nothing was thrown)");
    const std::size_t cut = whole_records(text.substr(0, *rc::gen::inRange<std::size_t>(0, text.size())), ',');
    Records joined = scan(text.substr(0, cut));
    for (const auto& record : scan(text.substr(cut))) joined.push_back(record);
    RC_ASSERT(joined == whole);
    RC_ASSERT(whole_records(text, ',') == text.size());
  }));
}

TEST(RecordScanner, AQuoteInsideACellIsText) {
  EXPECT_EQ(scan("5\" disk,\"Al\" Smith, \"a,b\" \n"), (Records{{"5\" disk", "\"Al\" Smith", "a,b"}}));
}

TEST(RecordScanner, StrayQuotesDoNotJoinRows) {
  EXPECT_THAT(message_of([] { scan("1,\"a\n2,\"b\n"); }), HasSubstr("not closed"));
  EXPECT_THAT(message_of([] { scan("1,\"a\n2,b\n"); }), HasSubstr("never closed"));
}

}  // namespace
}  // namespace shoal
