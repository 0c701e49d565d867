// A file that changes under its reader is an error that names it.

#include <sys/resource.h>

#include <chrono>

#include "absl/strings/str_cat.h"
#include "proto/graph.pb.h"
#include "runtime/data/archive.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/model/large_constants.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

enum class Change { kCutShort, kOverwritten };

class ChangingFiles : public FileTest,
                      public testing::WithParamInterface<Change> {
 protected:
  static void Spoil(const std::string& path) {
    const auto written = std::filesystem::last_write_time(path);
    if (GetParam() == Change::kCutShort) {
      std::filesystem::resize_file(path, 0);
      // As a network file system may go on saying for a while.
      std::filesystem::last_write_time(path, written);
      return;
    }
    std::fstream(path, std::ios::in | std::ios::out).seekp(100) << "other";
    std::filesystem::last_write_time(path, written + std::chrono::seconds(1));
  }

  static testing::AssertionResult Blames(const absl::Status& status,
                                         const std::string& path) {
    return FailsWith(status, absl::StatusCode::kFailedPrecondition,
                     path + ": the file has changed");
  }
};

TEST_P(ChangingFiles, ACheckpoint) {
  CheckpointWriter writer(Path("saved"));
  ASSERT_OK(writer.Add(
      "numbers", *Tensor::FromValues({100, 100}, std::vector(10000, 1.0F))));
  ASSERT_OK(writer.Add("other", Tensor::Scalar(2.0F)));
  ASSERT_OK(
      writer.Add("words", Tensor::Vector(std::vector<std::string>(9, "word"))));
  ASSERT_OK(writer.Finish());
  ASSERT_OK_AND_ASSIGN(const CheckpointReader reader,
                       CheckpointReader::Open(Path("saved")));
  const std::vector<TensorSource> sources = {
      reader.Source("numbers").value(),
      reader.Source("numbers", TensorSlice::Parse("100 100 -:3,2").value())
          .value(),
      reader.Source("words").value()};
  const std::string data = reader.Files()[1];
  Spoil(data);
  for (const TensorSource& source : sources)
    EXPECT_TRUE(Blames(source.ReadAll().status(), data));
  EXPECT_TRUE(Blames(reader.Read("other").status(), data));
}

TEST_P(ChangingFiles, AFrozenGraph) {
  pb::GraphDef graph;
  pb::NodeDef& node = *graph.add_node();
  node.set_name("weights");
  node.set_op("Const");
  (*node.mutable_attr())["dtype"].set_type(EncodeType(DType::kUint8));
  pb::TensorProto& value = *(*node.mutable_attr())["value"].mutable_tensor();
  value.set_dtype(EncodeType(DType::kUint8));
  value.mutable_tensor_shape()->add_dim()->set_size(9 << 20);
  value.mutable_tensor_content()->assign(9 << 20, '\1');
  const std::string path = Put("frozen.pb", graph.SerializeAsString());
  ASSERT_OK_AND_ASSIGN(const FileRange file, FileRange::Open(path));
  LargeConstants constants;
  ASSERT_TRUE(
      ParseSettingAside(file, SetAside::kOfGraph, graph, constants).value());
  ASSERT_EQ(constants.size(), 1);
  Spoil(path);
  EXPECT_TRUE(Blames(constants.begin()->second.ReadAll().status(), path));
  EXPECT_TRUE(Blames(
      ParseSettingAside(file, SetAside::kOfGraph, graph, constants).status(),
      path));
}

TEST_P(ChangingFiles, AnArchive) {
  const std::string path =
      Put("kinds.npz", Contents(Fixture("arrays/kinds.npz")));
  ASSERT_OK_AND_ASSIGN(const FileRange file, FileRange::Open(path));
  ASSERT_OK(ListZip(file).status());
  Spoil(path);
  EXPECT_TRUE(Blames(ListZip(file).status(), path));
  EXPECT_TRUE(Blames(Gunzip(file).status(), path));
}

INSTANTIATE_TEST_SUITE_P(, ChangingFiles,
                         testing::Values(Change::kCutShort,
                                         Change::kOverwritten));

using ManyShards = FileTest;

TEST_F(ManyShards, NeedNoMoreOpenFilesThanAProcessMayHave) {
  constexpr int kShards = 150;
  std::vector<std::string> prefixes;
  for (int shard = 0; shard < kShards; ++shard) {
    CheckpointWriter writer(
        prefixes.emplace_back(Path(absl::StrCat("part", shard))));
    ASSERT_OK(writer.Add(absl::StrCat(shard), Tensor::Scalar(shard)));
    ASSERT_OK(writer.Finish());
  }
  ASSERT_OK(MergeCheckpoints(prefixes, Path("whole")));
  rlimit usual = {};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit few = {kShards - 10, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  const CheckpointReader reader = CheckpointReader::Open(Path("whole")).value();
  for (int shard = 0; shard < kShards; ++shard)
    EXPECT_EQ(reader.Read(absl::StrCat(shard))
                  .value_or(Tensor::Scalar(-1))
                  .scalar<int>(),
              shard);
  setrlimit(RLIMIT_NOFILE, &usual);
}

}  // namespace
}  // namespace troupe
