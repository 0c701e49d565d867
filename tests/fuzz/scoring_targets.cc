// The target that reads a scoring job's partial results.

#include "cluster/scoring/result_file.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"

namespace troupe {

FuzzTarget PartialResultsTarget(const std::string& folder) {
  const PartialResults::Options options = {
      .path = folder + "/partial",
      .batching = {.rows = 2, .size = 2},
      .columns = {{"text", DType::kString}, {"p", DType::kFloat}},
      .log = [](const std::string&) {}};
  const auto original = PartialResults::Open(options).value();
  const std::string header = FileBytes(options.path);
  PartialResults::Record record;
  original
      ->Add(0,
            {Tensor::Vector<std::string>({"=a", "b\"c"}),
             Tensor::FromValues<float>({2, 2}, {1, 2, 3, 4}).value()},
            record)
      .IgnoreError();
  original->Store(record).IgnoreError();
  const std::string stored =
      FileBytes(options.path).substr(header.size() + 2 * sizeof(uint64_t));
  return [=](Choices& choices) -> absl::Status {
    std::string body = stored;
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateBytes(choices, body);
    PutFile(options.path,
            absl::StrCat(header, BytesOfValue(uint64_t{body.size()}),
                         BytesOfValue(uint64_t{Crc32c().Add(body).Masked()}),
                         body));
    TROUPE_ASSIGN_OR_RETURN(const auto results, PartialResults::Open(options));
    if (!results->Missing().empty()) return DataLoss("the record was dropped");
    return WriteResultFile(folder + (choices.OneIn(2) ? "/y.csv" : "/y.npz"),
                           *results, {});
  };
}

}  // namespace troupe
