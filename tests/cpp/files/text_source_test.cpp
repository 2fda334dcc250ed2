#include <cmath>
#include <set>

#include "data/cells.h"
#include "data/column_keys.h"
#include "data/schema_inference.h"
#include "files/file_source.h"
#include "files/output_file.h"
#include "support/helpers.h"

namespace shoal {
namespace {

/// Writes data files to a temporary folder, and reads them back as encoded rows.
class Reading : public testing::Test {
 protected:
  Schema schema_of(std::string_view text, const ColumnOptions& options = {}) {
    return infer_schema(FileSource({scratch.write("a.csv", text)}, {}), options, GuessLevel::kPlain);
  }

  Rows read(std::string_view text, const Schema& schema, bool with_label = true, std::size_t threads = 2) {
    return read_all(FileSource({scratch.write("a.csv", text)}, {}), {schema, with_label, threads},
                    collecting(warnings));
  }

  Rows read(std::string_view text) { return read(text, schema_of(text)); }

  std::string error_of(std::string_view text) {
    return message_of([&] { read(text); });
  }

  std::string gzip(std::string text) {
    OutputFile(scratch / "a.gz").encode(text);
    return text;
  }

  Scratch scratch;
  std::vector<std::string> warnings;
};

/// Several chunks of rows whose dense column counts them, with line breaks in quotes.
std::string long_text(int rows) {
  std::string text = "label,n,note\n";
  for (int i = 0; i < rows; ++i) text += "1," + std::to_string(i) + ",\"two\nlines, and \"\"quotes\"\" too\"\n";
  return text;
}

void expect_equal(const Rows& a, const Rows& b) {
  EXPECT_TRUE(as_vector(a.labels) == as_vector(b.labels));
  EXPECT_TRUE(as_vector(a.keys) == as_vector(b.keys));
  EXPECT_THAT(as_vector(a.dense), Pointwise(testing::NanSensitiveFloatEq(), as_vector(b.dense)));
}

TEST_F(Reading, EveryWayOfSavingTheRowsGivesTheSameRows) {
  const std::string clean = "label,price,user\n1,2.5,a\n0,,7\n0,-3,\n";
  const Schema schema = schema_of(clean);
  const Rows want = read(clean);
  EXPECT_THAT(as_vector(want.labels), ElementsAre(1, 0, 0));
  EXPECT_THAT(as_vector(want.dense), ElementsAre(2.5, testing::IsNan(), -3));
  for (const std::string& text : std::vector<std::string>{
           "label\tprice\tuser\n1\t2.5\ta\n0\t\t7\n0\t-3\t",
           "\xef\xbb\xbflabel;price;user\r\n1;2.5;a\r\n0;;7\r\n0;-3;\r\n",
           "\n\"label\",\"price\",\"user\"\n\n\"1\",\"2.5\",\"a\"\n0,\"\",7\n0,-3,\"\"\n\n",
           "USER, Extra, Price, LABEL\n a , x, +2.5, yes\n7.0, y, NaN, no\nnull, z, -3e0, FALSE\n",
           "1,2.5,a\n-1,?,7\n-1,-3,NA\n",
           gzip(clean.substr(0, 20)) + gzip(clean.substr(20)) + std::string(10, '\0'),
       }) {
    SCOPED_TRACE(text);
    expect_equal(read(text, schema), want);
  }
}

TEST_F(Reading, ChunksComeInOrderOnAnyNumberOfThreads) {
  const std::string text = long_text(90'000);
  const Schema schema = schema_of(text);
  const Rows rows = read(text, schema, true, 3);
  ASSERT_EQ(rows.size(), 90'000);
  for (std::size_t i = 0; i < rows.size(); ++i) ASSERT_EQ(rows.dense[i], i);
  EXPECT_EQ(std::set(rows.keys.begin(), rows.keys.end()),
            std::set{ColumnKeys("note").of("two\nlines, and \"quotes\" too")});
  expect_equal(read(gzip(text), schema, true, 1), rows);
}

TEST_F(Reading, AnErrorLateInAFileNamesItsLine) {
  EXPECT_THAT(error_of(long_text(90'000) + "1,2\n"), HasSubstr("a.csv:180002: the row has 2 cells, but line 1 has 3"));
  EXPECT_THAT(error_of(long_text(90'000) + "1,lots,x\n"),
              AllOf(HasSubstr(":180002: column \"n\""), HasSubstr("\"lots\"")));
  EXPECT_THAT(error_of(long_text(1) + "1,2,\"" + std::string(20 << 20, 'x')), HasSubstr(":4: the row is longer"));
}

TEST_F(Reading, ALabelMustBeThereAndBinary) {
  EXPECT_THAT(error_of("label,x\n1,a\n,b\n"), HasSubstr(":3: the label in column \"label\" is missing"));
  EXPECT_THAT(error_of("label,x\n1,a\n0.5,b\n"), AllOf(HasSubstr(":3:"), HasSubstr("\"0.5\""), HasSubstr("binary")));
  EXPECT_THAT(error_of("label,x\n-1,a\n1,b\n0,c\n"), HasSubstr(":4: column \"label\" has both 0 and -1"));
}

TEST_F(Reading, AGzipFileCutAnywhereIsRefused) {
  const std::string whole = gzip("label,x\n1,a\n0,b\n1,c\n");
  for (std::size_t size = 2; size < whole.size(); ++size)
    EXPECT_THAT(error_of(whole.substr(0, size)), HasSubstr("cut off"));
  std::string damaged = whole;
  damaged[damaged.size() - 6] ^= 1;
  EXPECT_THAT(error_of(damaged), HasSubstr("damaged"));
  EXPECT_THAT(error_of(whole + "junk"), HasSubstr("damaged"));
}

TEST_F(Reading, OtherFormatsAreRefusedByName) {
  EXPECT_THAT(error_of(gzip("PAR1\x15\x04")), HasSubstr("Parquet, but compressed"));
  EXPECT_THAT(error_of("PK\x03\x04"), HasSubstr("a workbook"));
  EXPECT_THAT(error_of("\xff\xfel"), HasSubstr("not UTF-16"));
  EXPECT_THAT(error_of("[{\"label\": 1, \"x\": 2}]\n"), HasSubstr("one object on each line"));
}

TEST_F(Reading, PartsOfAReadAreAllRowsOnceInAnyFormat) {
  std::string lines;
  std::string entries;
  for (int i = 0; i < 60'000; ++i) {
    lines += "{\"label\": 1, \"n\": " + std::to_string(i) + ".5, \"note\": \"some more text\"}\n";
    entries += "1 1:" + std::to_string(i) + " 200000000000:1 300000000000:1\n";
  }
  for (const std::string& text : {lines, entries, gzip(lines)}) {
    const FileSource source({scratch.write("a", text)}, {});
    const Schema schema = infer_schema(source, {});
    for (const bool seeks : {false, true}) {
      Rows rows(schema.shape());
      for (std::size_t part = 0; part < 3; ++part)
        read_blocks(source, {schema, true, 2, part, 3, seeks}, {}, [&](const Rows& block) { rows.append(block); });
      ASSERT_EQ(rows.size(), 60'000);
      for (std::size_t i = 0; i < rows.size(); ++i) ASSERT_EQ(std::floor(rows.dense[i]), i);
    }
  }
}

TEST_F(Reading, NoRowsIsAnError) {
  for (const char* text : {"", "\n\n", "label,x\n"}) EXPECT_THAT(error_of(text), HasSubstr("the data is empty"));
}

TEST_F(Reading, IdsNeverPassThroughAFloat) {
  const Rows rows = read(
      "label,id\n0,16777216\n0,16777217\n0,9007199254740992\n0,9007199254740993\n0,-1\n"
      "0,18446744073709551615\n0,\n0,7\n0,007\n0,1e5\n0,100000\n");
  EXPECT_EQ(std::set(rows.keys.begin(), rows.keys.end()).size(), 11);
}

TEST(Ids, OnlyWhatLibrariesSpellDifferentlyIsMadeAlike) {
  for (const char* id :
       {"0", "10", "1.50", "1.10", ".0", "-.0", "a.0", "1e50", "10.0.0.0", "2024-01-10", "2024-01-02 00:00:10"}) {
    EXPECT_EQ(canonical_id(id), id);
  }
  EXPECT_EQ(canonical_id("-70.00"), "-70");
  EXPECT_EQ(canonical_id("TRUE"), "true");
  EXPECT_EQ(canonical_id("2024-01-02T00:00:00.000"), "2024-01-02");
  EXPECT_EQ(canonical_id("2024-01-02 10:00:00.500000"), "2024-01-02 10:00:00.5");
  EXPECT_EQ(canonical_id("10:20:30.000000"), "10:20:30");
}

TEST_F(Reading, TheSameIdDiffersBetweenColumns) {
  const Rows rows = read("label,a,b\n0,x,x\n");
  EXPECT_NE(rows.keys[0], rows.keys[1]);
}

TEST_F(Reading, ValuesBeyondAFloatAreMissingWithAWarning) {
  const Rows rows = read("label,x\n0,NaN\n0,inf\n0,1e39\n0,-1e999\n0,1.5\n");
  EXPECT_EQ(std::count_if(rows.dense.begin(), rows.dense.end(), [](float x) { return std::isnan(x); }), 4);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("column \"x\" has 3 values")));
}

TEST_F(Reading, InAFileOfOneColumnABlankLineIsARow) {
  const Rows rows = read("user\nc\n\nd\n", schema_of("label,user\n1,a\n"), false);
  const ColumnKeys keys("user");
  EXPECT_THAT(as_vector(rows.keys), ElementsAre(keys.of("c"), keys.missing(), keys.of("d")));
}

TEST_F(Reading, AnAbsentColumnIsNamed) {
  const Schema schema = schema_of("label,price,user\n1,2,a\n");
  EXPECT_THAT(message_of([&] { read("label,price,usr\n1,2,a\n", schema); }), HasSubstr("lacks the column user"));
  EXPECT_THAT(message_of([&] { read("2,a\n3,a\n", schema); }), HasSubstr("lacks the label"));
  EXPECT_THAT(as_vector(read("2,a\n3,a\n", schema, false).dense), ElementsAre(2, 3));
}

TEST_F(Reading, FoldersAndGlobsGiveTheirFilesInOrder) {
  scratch.write("logs/b.csv", "label,x\n0,2\n");
  scratch.write("logs/a.csv", "x\tlabel\n1\t0\n");
  scratch.write("logs/c.csv", "");
  scratch.write("logs/_SUCCESS", "done");
  for (const char* name : {"logs", "logs/*.csv"}) {
    const FileSource source({scratch / name}, {});
    EXPECT_THAT(as_vector(read_all(source, {infer_schema(source, {})}, {}).dense), ElementsAre(1, 2));
  }
  EXPECT_THAT(message_of<NotFoundError>([&] { FileSource({scratch / "*.tsv"}, {}); }), HasSubstr("no file matches"));
}

TEST_F(Reading, RolesFollowNamesAndValues) {
  const Schema schema =
      schema_of(",price,userId,paid,city,zip,agent,Click\n0,1.5,3,10,Rome,501,007,1\n1,2,4,0,Oslo,502,8,0\n");
  EXPECT_THAT(schema.names(Role::kLabel), ElementsAre("Click"));
  EXPECT_THAT(schema.names(Role::kDense), ElementsAre("price", "paid"));
  EXPECT_THAT(schema.names(Role::kSparse), ElementsAre("userId", "city", "zip", "agent"));
  EXPECT_THAT(schema.names(Role::kIgnored), ElementsAre(""));
}

TEST_F(Reading, OptionsOverrideRolesByNameOrPosition) {
  const std::string text = "label,won,price,user_id\n1,0,2,3\n";
  const Schema schema = schema_of(text, {.label = "won", .dense = {"4"}, .sparse = {"PRICE"}, .ignore = {"label"}});
  EXPECT_THAT(schema.names(Role::kLabel), ElementsAre("won"));
  EXPECT_THAT(schema.names(Role::kDense), ElementsAre("user_id"));
  EXPECT_THAT(schema.names(Role::kSparse), ElementsAre("price"));
  EXPECT_THAT(message_of([&] { schema_of(text, {.dense = {"prize"}}); }), HasSubstr("Did you mean price?"));
  EXPECT_THAT(message_of([&] { schema_of(text, {.dense = {"price"}, .ignore = {"3"}}); }),
              HasSubstr("both dense and ignored"));
}

TEST_F(Reading, ColumnsWithoutAHeaderAreNamedByPosition) {
  const Schema schema = schema_of("2.5,a,1\n3,b,0\n");
  EXPECT_THAT(schema.names(), ElementsAre("col1", "col2", "col3"));
  EXPECT_THAT(schema.names(Role::kLabel), ElementsAre("col3"));
}

TEST_F(Reading, CriteosLayoutIsKnownWithAndWithoutItsLabel) {
  std::string row = "1" + std::string(12, '\t');
  for (int i = 0; i < 26; ++i) row += i % 2 == 0 ? "\t12345678" : "\t05db9164";
  const Schema schema = schema_of("0\t" + row);
  EXPECT_EQ(schema.count(Role::kDense), 13);
  EXPECT_EQ(schema.count(Role::kSparse), 26);
  EXPECT_EQ(schema.names()[14], "C1");
  EXPECT_EQ(schema_of(row).count(Role::kLabel), 0);
  expect_equal(read(row, schema, false), read("0\t" + row));
}

}  // namespace
}  // namespace shoal
