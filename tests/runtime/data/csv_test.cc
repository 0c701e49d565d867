#include <gmock/gmock.h>

#include "absl/strings/str_replace.h"
#include "tests/runtime/data/test_data.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// `text` is ASCII.
std::string InUtf16(const std::string& text, bool is_big_endian) {
  std::string bytes = is_big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : text)
    bytes += is_big_endian ? std::string({0, c}) : std::string({c, 0});
  return bytes;
}

class CsvTest : public FileTest {
 protected:
  template <typename T = double>
  absl::StatusOr<std::vector<T>> Read(const std::string& text,
                                      std::vector<std::string> columns = {
                                          "a", "b"}) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor all,
                            bench_.ReadAll({.name = "x_b",
                                            .dtype = kDTypeOf<T>,
                                            .files = {Put("t.csv", text)},
                                            .columns = std::move(columns)}));
    return Values<T>(all);
  }

  template <typename T = double>
  std::string ErrorOf(const std::string& text,
                      std::vector<std::string> columns = {"a", "b"}) {
    return std::string(Read<T>(text, std::move(columns)).status().message());
  }

  DataBench bench_;
};

TEST_F(CsvTest, ReadsATableHoweverItWasSaved) {
  const std::string tabs = "a\tb\tnote\r\n1.5\t-2\t\"x\r\ny\"\r\n1234.25\t1\t";
  for (const std::string& text : std::vector<std::string>{
           "a,b\n1.5,-2\n1234.25,1\n",
           "b,a\r\n-2,1.5\r\n1,1234.25",
           "a,b\r1.5,-2\r1234.25,1\r",
           "\xEF\xBB\xBF\"a\",\"b\"\n\"1.5\",\"-2\"\n\"1,234.25\",TRUE\n",
           "a;b\n1,5;-2\n1.234,25;1\n",
           "a;b\n1,5;\u22122\n1\u00A0234,25;WAHR\n",
           "a;b\n1.5;-2.0\n1'234.25;+1\n",
           "a,b\n\"1,5\",-2\n\"1234,25\",1\n",
           "a|b\n15e-1|-2\n1.23425E+03|1\n",
           "sep=:\na:b\n1.5:-2\n1234.25:1\n",
           "\"sep=;\"\na;b\n1,5;-2\n1234,25;1\n",
           " A\u00A0, B \n 1.5 , -2\n1234.25,  1\n",
           "\n\na,b,,\n,,,\n1.5,-2,,\n\n \n\"\",\"\"\n1234.25,1,,\n,,,\n\x1A",
           "a,b\n1.5,-2,\n1234.25,1,\n",
           ",a,b\n0,1.5,-2\n1,1234.25,1\n",
           "Sales, by region; 2024\nA\n\na,b,c\n1.5,-2,\n1234.25,1,\n",
           "a,note,b\n1.5,\"two\nlines, \"\"q\"\"\",-2\n1234.25,5\" nails,1\n",
           "a\tb\tnote\n1.5\t-2\t\"Hi\" he said\n1234.25\t1\t\"\n",
           InUtf16(tabs, false),
           InUtf16(tabs, true),
           Deflated(tabs),
           Deflated(InUtf16(tabs, false)),
           Deflated("a,b\n1.5,-") + Deflated("2\n1234.25,1\n"),
       }) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const auto values, Read(text));
    EXPECT_THAT(values, ElementsAre(1.5, -2, 1234.25, 1));
  }
}

TEST_F(CsvTest, TellsThousandsFromDecimalsOrSaysThatItCannot) {
  EXPECT_THAT(*Read("a;b\n1,234;1\n0,5;2\n"), ElementsAre(1.234, 1, 0.5, 2));
  EXPECT_THAT(*Read("a;b\n1.234;0,5\n"), ElementsAre(1234, 0.5));
  EXPECT_THAT(*Read("a;b\n1.234;0.5\n"), ElementsAre(1.234, 0.5));
  EXPECT_THAT(*Read("a,b\n\"1,234\",0.5\n"), ElementsAre(1234, 0.5));
  EXPECT_THAT(*Read("a,b\n1.234,5\n"), ElementsAre(1.234, 5));
  EXPECT_THAT(*Read("a\n1,5\n2,25\n", {"a"}), ElementsAre(1.5, 2.25));
  for (const char* text :
       {"a;b\n1,234;5\n", "a;b\n1.234;5\n", "a,b\n\"1,234\",5\n",
        "a\tb\n1,234\t5\n", "a\tb\n1.234\t0,5\n", "a\tb\n1.234\t5\n873\t6\n"})
    EXPECT_THAT(ErrorOf(text), testing::ContainsRegex(
                                   "row 2, column 'a': '1.234' is ambiguous"));
}

TEST_F(CsvTest, NamesTheRowAndColumnOfABadCell) {
  for (const auto& [row, message] :
       std::vector<std::pair<std::string, std::string>>{
           {"3,", ", column 'B': the cell is empty"},
           {"3,NA", ", column 'B': the cell is 'NA'"},
           {"nan,4", ", column 'A': the cell is 'nan'"},
           {"3,-inf", ", column 'B': '-inf' is not a finite number"},
           {"3,1e999", ", column 'B': '1e999' is not a number"},
           {"3,4 kg", ", column 'B': '4 kg' is not a number"},
           {"3,12%", ", column 'B': '12%' is not a number"},
           {"3,--4", ", column 'B': '--4' is not a number"},
           {"3,1 23", ", column 'B': '1 23' is not a number"},
           {"A,B", ", column 'A': 'A' is not a number"},
           {"3", ", column 'B': the cell is missing"},
           {"3,4,5", ": it has 3 cells, but the header names 2"},
           {"3,\"4", ": a quote is opened and never closed"},
           {"3,\"4\"5", ": a cell goes on after its closing quote"}})
    EXPECT_THAT(ErrorOf("Title\n\nA,B\n1,2\n\n" + row + "\n5,6\n7,8\n"),
                HasSubstr("t.csv: row 6" + message));
  EXPECT_THAT(ErrorOf("a\n1\n\"\"\n2\n", {"a"}),
              HasSubstr("row 3, column 'a'"));
}

TEST_F(CsvTest, NumbersMustFitTheInputsType) {
  EXPECT_THAT(*Read<int64_t>("a,b\n9007199254740993,3.0\n"),
              ElementsAre(9007199254740993, 3));
  EXPECT_THAT(*Read<float>("a,b\n16777217,0.1\n"), ElementsAre(16777216, 0.1F));
  EXPECT_THAT(*Read<bool>("a,b\ntrue,0\n"), ElementsAre(true, false));
  EXPECT_THAT(ErrorOf<int32_t>("a,b\n1,2.5\n"),
              HasSubstr("row 2, column 'b': '2.5' is not a whole number"));
  EXPECT_THAT(ErrorOf<uint8_t>("a,b\n1,2\n\n3,256\n"),
              HasSubstr("row 4, column 'b': the int64 value 256 does not fit"));
  EXPECT_THAT(ErrorOf<float>("a,b\n1e39,2\n"), HasSubstr("row 2, column 'a'"));
}

TEST_F(CsvTest, StringsAreTheTextOfCells) {
  EXPECT_THAT(*Read<std::string>("a,b\r\n\" é,\"\"\r\nz\", 007 \r\n\",\",\r\n"),
              ElementsAre(" é,\"\nz", "007", ",", ""));
  EXPECT_THAT(ErrorOf<std::string>("a,b\nK\xF6ln,x\n"),
              HasSubstr("row 2, column 'a': 'K\\xF6ln' is not UTF-8"));
}

TEST_F(CsvTest, FindsColumnsByTheClosestName) {
  const std::string text = "Größe,Monthly Fee,id,ID,b\n1,2,3,4,5\n";
  EXPECT_THAT(*Read(text, {"ID", "monthly_fee", "GRÖßE", "id", "id"}),
              ElementsAre(4, 2, 1, 3, 3));
  EXPECT_THAT(*Read(text, {}), ElementsAre(5));
  EXPECT_THAT(ErrorOf(text, {"Id"}), HasSubstr("'Id' is ambiguous"));
  EXPECT_THAT(ErrorOf("a,b,a\n1,2,3\n"), HasSubstr("'a' is ambiguous"));
  EXPECT_THAT(ErrorOf("Title\nc;d\n1;2\n"),
              HasSubstr("no column 'a'; its columns are 'c', 'd'"));
  EXPECT_THAT(ErrorOf("c,d\n1,2\n", {}), HasSubstr("out of 'c', 'd'"));
  EXPECT_THAT(ErrorOf("1,2\n3,4\n"), HasSubstr("needs a header row"));
  EXPECT_THAT(ErrorOf("Gr\xF6\xDF"
                      "e,b\n1,2\n",
                      {"Größe"}),
              HasSubstr("the header is not UTF-8"));
  EXPECT_THAT(*Read("Churn;\nage;churn\n30;1\n", {"churn"}), ElementsAre(1));
}

TEST_F(CsvTest, RefusesTotalsAndWhatIsNoTable) {
  EXPECT_THAT(ErrorOf("id,a,b\nu,1,2\nv,3,4\nTOTAL:,4,6\n\n"),
              HasSubstr("row 4: it starts with 'TOTAL:'"));
  EXPECT_OK(Read("firm,a,b\nTotal,1,2\nShell,3,4\nTotal,5,6\n"));
  EXPECT_THAT(ErrorOf(""), HasSubstr("the file is empty"));
  EXPECT_THAT(ErrorOf("PK\3\4 [Content_Types].xml"),
              HasSubstr("save its sheet as CSV"));
  EXPECT_THAT(ErrorOf(InUtf16("a,b\n1,2\n", false).substr(2)),
              HasSubstr("not text in UTF-8"));
  const std::string packed = Deflated("a,b\n1,2\n3,4\n");
  EXPECT_THAT(ErrorOf(packed.substr(0, packed.size() - 6)),
              HasSubstr("cut short"));
  EXPECT_THAT(ErrorOf("a,b\n1,\"" + std::string(40 << 20, 'x')),
              HasSubstr("row 2: it is longer than the limit"));
}

}  // namespace
}  // namespace troupe
