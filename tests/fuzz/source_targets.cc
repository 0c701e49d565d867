// The targets that read tables and records.

#include <vector>

#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"
#include "tests/runtime/data/test_data.h"

namespace troupe {
namespace {

std::string ChooseCell(Choices& choices) {
  if (choices.OneIn(40)) return choices.Text();
  if (choices.OneIn(20))
    return choices.Among({"", "NA", "1,234", "\"", "1e999", "\"a\"\"\r\nb\"",
                          "1 234,5", "Total", "\xF6", "9223372036854775808"});
  return choices.Among({"1", "-20", "\"3\"", " 4 ", "TRUE", "1.0", "2e1"});
}

std::string ChooseTable(Choices& choices) {
  const std::string delimiter = choices.Among({",", ";", "\t", "|"});
  const std::string ending = choices.Among({"\n", "\r\n", "\r"});
  std::string text =
      choices.Among({"", "", "\xEF\xBB\xBF", "sep=;\n", "A title\n\n"});
  absl::StrAppend(&text, "a", delimiter, "\" B\"", delimiter, "c", ending);
  for (int left = choices.Below(8); left > 0; --left) {
    for (const std::string& after : {delimiter, delimiter, ending})
      absl::StrAppend(&text, ChooseCell(choices), after);
    if (choices.OneIn(6)) absl::StrAppend(&text, delimiter, ending);
  }
  if (!choices.OneIn(6)) return text;
  std::string wide = "\xFF\xFE";
  for (const char c : text) wide += {c, '\0'};
  return wide;
}

void MutateAndPack(Choices& choices, std::string& file, bool may_be_zlib) {
  for (int left = choices.OneIn(2) ? ChooseChangeCount(choices) : 0; left > 0;
       --left)
    MutateBytes(choices, file);
  if (!choices.OneIn(4)) return;
  file = Deflated(file, !may_be_zlib || choices.OneIn(2));
  if (choices.OneIn(3)) MutateBytes(choices, file);
}

// A file must give the same rows one by one, from its end, as all at once.
absl::Status ReadBothWays(Choices& choices, const InputRequest& request) {
  DataBench bench(/*threads=*/1);
  TROUPE_ASSIGN_OR_RETURN(const InputData data, bench.Describe(request));
  const absl::StatusOr<Tensor> all = bench.ReadAll(request);
  if (!all.ok()) return Internal("a file that was checked cannot be read");
  TROUPE_RETURN_IF_ERROR(CheckTensor(*all));
  pb::Source source = DataBench::InOrder(data, 1);
  source.mutable_pieces()->set_rows(1 + choices.Below(3));
  source.mutable_pieces()->set_most_kept(1);
  TROUPE_ASSIGN_OR_RETURN(auto reader, bench.Open(source));
  for (int64_t row = std::min<int64_t>(data.rows, 20) - 1; row >= 0; --row) {
    const absl::StatusOr<Tensor> one = reader->Read(row, 0, 1, 0, {});
    const Tensor wanted = all->Rows(row, row + 1);
    if (!one.ok() ||
        (request.dtype == DType::kString
             ? one->flat<std::string>() != wanted.flat<std::string>()
             : absl::string_view(one->raw(), one->bytes()) !=
                   absl::string_view(wanted.raw(), wanted.bytes())))
      return Internal("row ", row, " differs when it is read alone");
  }
  // A graph may describe the file in any way.
  for (int left = ChooseChangeCount(choices); left > 0; --left)
    MutateProto(choices, source);
  if (auto misled = bench.Open(source); misled.ok())
    (*misled)->Read(choices.Below(3), 0, 1, 0, {}).IgnoreError();
  return absl::OkStatus();
}

}  // namespace

FuzzTarget CsvTarget(const std::string& folder) {
  return [path = folder + "/table.csv"](Choices& choices) {
    std::string file = ChooseTable(choices);
    MutateAndPack(choices, file, /*may_be_zlib=*/false);
    PutFile(path, file);
    return ReadBothWays(choices,
                        {.dtype = choices.Among({DType::kFloat, DType::kString,
                                                 DType::kInt32, DType::kHalf}),
                         .files = {path},
                         .columns = {"b", "a"}});
  };
}

FuzzTarget ParquetTarget(const std::string& folder) {
  const std::vector<std::string> originals = {
      FileBytes("tests/fixtures/io/parquet/dictionary.parquet"),
      FileBytes("tests/fixtures/io/parquet/delta.parquet")};
  return [=, path = folder + "/table.parquet"](Choices& choices) {
    std::string file = originals[choices.Below(2)];
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      choices.From(file) = static_cast<char>(choices.Below(256));
    if (choices.OneIn(8)) MutateBytes(choices, file);
    PutFile(path, file);
    if (choices.OneIn(3))
      return ReadBothWays(choices, {.dtype = DType::kString,
                                    .files = {path},
                                    .columns = {"text", "id"}});
    return ReadBothWays(choices, {.dtype = DType::kFloat,
                                  .files = {path},
                                  .columns = {"pair", "price", "id"}});
  };
}

FuzzTarget TfRecordTarget(const std::string& folder) {
  return [path = folder + "/rows.tfrecord"](Choices& choices) {
    std::string file;
    for (int left = choices.Below(6); left > 0; --left)
      file += choices.OneIn(20) ? WithChecksum(BytesOfValue(choices.Integer()))
                                : AsTfRecord(choices.Text());
    MutateAndPack(choices, file, /*may_be_zlib=*/true);
    PutFile(path, file);
    return ReadBothWays(choices, {.dtype = DType::kString, .files = {path}});
  };
}

}  // namespace troupe
