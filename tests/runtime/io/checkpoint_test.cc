#include "runtime/io/checkpoint/checkpoint.h"

#include <sys/resource.h>

#include <csignal>
#include <functional>
#include <numeric>
#include <random>

#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/kernels/state/state_kernels.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;
using Ints = std::vector<int32_t>;
using Strings = std::vector<std::string>;

TensorSlice Slice(const std::string& text) {
  return TensorSlice::Parse(text).value();
}

Strings Words() { return {"", std::string("a\0b", 3), std::string(130, 'x')}; }

// These two write what make_fixtures.py does.
absl::Status WriteFirst(const std::string& prefix) {
  CheckpointWriter writer(prefix);
  TROUPE_RETURN_IF_ERROR(
      writer.Add("weights", *Tensor::FromValues<float>({2, 2}, {1, 2, 3, 4})));
  TROUPE_RETURN_IF_ERROR(writer.Add("words", Tensor::Vector(Words())));
  TROUPE_RETURN_IF_ERROR(writer.AddSlice(
      "table", Slice("4 3 0,1:-"), *Tensor::FromValues({1, 3}, Ints{0, 1, 2})));
  return writer.Finish();
}

absl::Status WriteSecond(const std::string& prefix) {
  CheckpointWriter writer(prefix);
  const auto add = [&](const char* name, const std::string& text,
                       const Tensor& values) {
    EXPECT_OK(writer.AddSlice(name, Slice(text),
                              *values.Reshaped(Slice(text).shape())));
  };
  add("table", "4 3 1,3:0,2", Tensor::Vector(Ints{3, 4, 6, 7, 9, 10}));
  add("table", "4 3 1,3:2,1", Tensor::Vector(Ints{5, 8, 11}));
  add("empty", "0 2 -:-", Tensor::Vector<float>({}));
  add("names", "3 0,2", Tensor::Vector(Strings{"a", "b"}));
  add("names", "3 2,1", Tensor::Vector(Strings{"c"}));
  for (const int64_t start : {63L, 64L, 8192L, 1L << 48, 1L << 55, 1L << 62})
    add("vast", absl::StrCat((1L << 62) + 1, " ", start, ",1"),
        Tensor::Vector<uint8_t>({1}));
  return writer.Finish();
}

void ExpectMergedValues(const CheckpointReader& reader) {
  Ints table(12);
  std::iota(table.begin(), table.end(), 0);
  EXPECT_EQ(reader.List().size(), 6);
  EXPECT_EQ(Values<int32_t>(reader.Read("table").value()), table);
  EXPECT_EQ(Values<float>(reader.Read("weights").value()),
            std::vector<float>({1, 2, 3, 4}));
  EXPECT_EQ(Values<std::string>(reader.Read("words").value()), Words());
  EXPECT_EQ(Values<std::string>(reader.Read("names").value()),
            Strings({"a", "b", "c"}));
  EXPECT_EQ(reader.Read("empty").value().shape(), Shape({0, 2}));
}

absl::Status OpenAndVerify(const std::string& prefix) {
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader reader,
                          CheckpointReader::Open(prefix));
  return reader.Verify();
}

class CheckpointTest : public FileTest {
 protected:
  void CopyFixtures() {
    std::filesystem::copy(Fixture("checkpoints"), folder_);
  }

  // Rewrites an index, with checksums that hold.
  void Edit(const std::string& prefix,
            const std::function<void(CheckpointIndex&)>& edit) {
    CheckpointIndex index =
        *CheckpointIndex::Read(Fixture("checkpoints/" + prefix), FileAccess());
    edit(index);
    Put(prefix + ".index", index.Serialize());
  }

  absl::StatusOr<std::vector<Tensor>> Run(
      const std::string& op, std::vector<Tensor> values, FileAccess& files,
      const std::vector<DType>& output_types = {}) {
    KernelRegistry kernels;
    AddCheckpointKernels(kernels);
    CpuDevice device(kernels, {});
    KernelSetup setup{.op = op,
                      .environment = {.device = &device, .files = &files}};
    TROUPE_ASSIGN_OR_RETURN(const auto kernel, kernels.Create(setup));
    std::vector<KernelContext::Input> inputs;
    for (Tensor& value : values) inputs.push_back({&value, false});
    std::vector<Tensor> outputs(output_types.size());
    const StopSignal stop;
    KernelContext context(inputs, absl::MakeSpan(outputs), output_types.data(),
                          device, stop);
    TROUPE_RETURN_IF_ERROR(kernel->Compute(context));
    return outputs;
  }
};

TEST_F(CheckpointTest, ReadsTensorFlowsShardsSlicesAndStrings) {
  ASSERT_OK_AND_ASSIGN(const auto reader,
                       CheckpointReader::Open(Fixture("checkpoints/merged")));
  EXPECT_OK(reader.Verify());
  EXPECT_EQ(reader.Files().size(), 3);
  ExpectMergedValues(reader);
  EXPECT_EQ(Values<int32_t>(*reader.ReadSlice("table", Slice("4 3 0,2:1,2"))),
            Ints({1, 2, 4, 5}));
  EXPECT_EQ(Values<float>(*reader.ReadSlice("weights", Slice("2 2 -:1,1"))),
            std::vector<float>({2, 4}));
  EXPECT_TRUE(FailsWith(reader.Read("vast"), kInvalidArgument, "do not cover"));
  EXPECT_TRUE(
      FailsWith(reader.Read("weight"), kNotFound, "did you mean 'weights'"));
  EXPECT_TRUE(FailsWith(reader.ReadSlice("table", Slice("5 3 -:-")),
                        kInvalidArgument, "[4,3]"));
}

TEST_F(CheckpointTest, WritesAndMergesToTheSameBytesAsTensorFlow) {
  const auto expect_same = [&](const std::string& prefix) {
    ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(prefix));
    for (const std::filesystem::path file : reader.Files())
      EXPECT_EQ(Contents(file),
                Contents(Fixture("checkpoints" / file.filename())))
          << file;
  };
  const Strings parts = {Path("parts/first"), Path("parts/second"),
                         Path("parts/missing")};
  ASSERT_OK(WriteFirst(parts[0]));
  ASSERT_OK(WriteSecond(parts[1]));
  EXPECT_TRUE(FailsWith(MergeCheckpoints(parts, Path("merged")),
                        kInvalidArgument, "missing"));
  EXPECT_TRUE(FailsWith(MergeCheckpoints({parts[0], parts[0]}, Path("merged")),
                        kInvalidArgument, "twice"));
  expect_same(parts[0]);
  expect_same(parts[1]);
  ASSERT_OK(
      MergeCheckpoints(parts, Path("merged"),
                       {.skip_missing = true, .remove_empty_folders = true}));
  expect_same(Path("merged"));
  EXPECT_FALSE(std::filesystem::exists(Path("parts")));
}

TEST_F(CheckpointTest, AnIndexMayHaveManyBlocks) {
  CheckpointWriter writer(Path("many"));
  for (int i = 0; i < 2000; ++i)
    ASSERT_OK(writer.Add(absl::StrCat("layer/", i), Tensor::Scalar(i)));
  ASSERT_OK(writer.Finish());
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(Path("many")));
  EXPECT_EQ(reader.List().size(), 2000);
  EXPECT_EQ(reader.Read("layer/1999")->scalar<int32_t>(), 1999);
}

TEST_F(CheckpointTest, DamageAnywhereIsDataLossThatNamesTheFile) {
  CopyFixtures();
  for (const std::string name : {"merged.index", "merged.data-00000-of-00002",
                                 "merged.data-00001-of-00002"}) {
    const std::string bytes = Contents(Path(name));
    for (const std::string& damaged : DamagedCopies(bytes)) {
      Put(name, damaged);
      const absl::Status status = OpenAndVerify(Path("merged"));
      if (status.ok() && name == "merged.index") {  // Its footer has padding.
        ExpectMergedValues(*CheckpointReader::Open(Path("merged")));
      } else {
        ASSERT_TRUE(FailsWith(status, kDataLoss, name));
      }
    }
    Put(name, bytes);
  }
  std::filesystem::remove(Path("merged.data-00001-of-00002"));
  EXPECT_TRUE(FailsWith(OpenAndVerify(Path("merged")), kDataLoss,
                        "00001-of-00002 is missing"));
  EXPECT_TRUE(FailsWith(OpenAndVerify(Path("none")), kNotFound, "none.index"));
}

TEST_F(CheckpointTest, FalseEntriesAreDataLoss) {
  CopyFixtures();
  using Entry = pb::BundleEntry;
  const std::function<void(Entry&)> edits[] = {
      [](Entry& entry) { entry.set_shard_id(1); },
      [](Entry& entry) { entry.set_offset(-1); },
      [](Entry& entry) { entry.set_offset(INT64_MAX); },
      [](Entry& entry) { entry.set_size(INT64_MAX); },
      [](Entry& entry) { entry.mutable_shape()->add_dim()->set_size(-1); },
      [](Entry& entry) { entry.mutable_shape()->add_dim()->set_size(2); },
      [](Entry& entry) {
        entry.mutable_shape()->add_dim()->set_size(1L << 60);
      },
      [](Entry& entry) { entry.add_slices(); }};
  for (const auto& edit : edits) {
    for (const char* name : {"weights", "words"}) {
      Edit("first", [&](CheckpointIndex& index) { edit(index.entries[name]); });
      const auto reader = CheckpointReader::Open(Path("first"));
      EXPECT_TRUE(
          FailsWith(reader.ok() ? reader->Read(name).status() : reader.status(),
                    kDataLoss, Path("first")));
    }
  }
  Edit("second", [](CheckpointIndex& index) {
    auto& slices = *index.entries["names"].mutable_slices();
    slices[1] = slices[0];
  });
  EXPECT_TRUE(FailsWith(CheckpointReader::Open(Path("second"))->Read("names"),
                        kDataLoss, "overlap"));
}

TEST_F(CheckpointTest, TooManyShardsAreRefusedWithTheLimit) {
  Edit("first", [](CheckpointIndex& index) { index.num_shards = 100'000; });
  EXPECT_TRUE(
      FailsWith(OpenAndVerify(Path("first")), kDataLoss, "limit is 99999"));
}

TEST_F(CheckpointTest, ABoolIsZeroOrOne) {
  CheckpointWriter writer(Path("flags"));
  ASSERT_OK(writer.Add(
      "flag", Tensor::Scalar<uint8_t>(2).Reinterpreted(DType::kBool, {})));
  ASSERT_OK(writer.Finish());
  EXPECT_TRUE(
      FailsWith(OpenAndVerify(Path("flags")), kDataLoss, "neither 0 nor 1"));
}

TEST_F(CheckpointTest, AFailedWriteLeavesWhatWasThere) {
  ASSERT_OK(WriteFirst(Path("first")));
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  // Room for the data, but not the index.
  const rlimit small{100, original.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const absl::Status status = WriteSecond(Path("first"));
  setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(
      FailsWith(status, kOutOfRange, "cannot write " + Path("first.index")));
  EXPECT_EQ(Values<std::string>(
                *CheckpointReader::Open(Path("first"))->Read("words")),
            Words());
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder_)),
            2);
}

TEST(TensorSliceTest, RefusesMalformedText) {
  for (const char* text : {"4", "4 -:-", "4 2,3", "4 -1,1", "4 1,-1", "4 1",
                           "x -", "-4 -", "4 9223372036854775807,9"})
    EXPECT_TRUE(FailsWith(TensorSlice::Parse(text), kInvalidArgument, text));
}

Tensor Text(const std::string& text) { return Tensor::Scalar(text); }
Tensor Texts(const std::string& text) { return Tensor::Vector(Strings{text}); }

TEST_F(CheckpointTest, KernelsSaveMergeAndRestore) {
  FileAccess files({folder_});
  ASSERT_OK(Run("SaveV2",
                {Text(Path("a/b")), Texts("v"), Texts("4 0,2"),
                 Tensor::Vector(Ints{1, 2})},
                files));
  ASSERT_OK(Run("SaveV2",
                {Text(Path("a/c")), Texts("v"), Texts("4 2,2"),
                 Tensor::Vector(Ints{3, 4})},
                files));
  ASSERT_OK(
      Run("MergeV2Checkpoints",
          {Tensor::Vector(Strings{Path("a/b"), Path("a/c")}), Text(Path("d"))},
          files));
  const std::vector<Tensor> inputs = {Text(Path("d")), Texts("v"),
                                      Texts("4 1,2")};
  EXPECT_EQ(
      Values<int32_t>(Run("RestoreV2", inputs, files, {DType::kInt32})->at(0)),
      Ints({2, 3}));
  EXPECT_TRUE(FailsWith(Run("RestoreV2", inputs, files, {DType::kFloat}),
                        kInvalidArgument, "int32"));
  EXPECT_TRUE(
      FailsWith(Run("RestoreV2", inputs, files, {DType::kInt32, DType::kInt32}),
                kInvalidArgument, "tensor_names"));
}

TEST_F(CheckpointTest, KernelsStayWithinTheAllowedFolders) {
  ASSERT_OK(WriteFirst(Path("outside")));
  FileAccess files({Path("allowed")});
  const Tensor outside = Text(Path("allowed/../outside"));
  const std::pair<std::string, std::vector<Tensor>> calls[] = {
      {"SaveV2", {outside, Texts("v"), Texts(""), Text("")}},
      {"MergeV2Checkpoints", {Texts(Path("outside")), Text(Path("allowed/a"))}},
      {"ReadFile", {outside}},
      {"WriteFile", {outside, Text("")}}};
  for (const auto& [op, inputs] : calls)
    EXPECT_TRUE(FailsWith(Run(op, inputs, files), kPermissionDenied)) << op;
  EXPECT_TRUE(FailsWith(Run("RestoreV2", {outside, Texts("words"), Texts("")},
                            files, {DType::kString}),
                        kPermissionDenied));
}

// Each element is its place in the whole tensor, as a number or in words.
Tensor PlacesOf(const TensorSlice& slice, bool as_strings) {
  Ints numbers;
  Strings words;
  const Shape shape = slice.shape();
  for (int64_t i = 0; i < NumElements(shape); ++i) {
    int64_t place = 0;
    int64_t stride = 1;
    for (int64_t axis = std::ssize(shape) - 1, rest = i; axis >= 0; --axis) {
      place += (slice.starts[axis] + rest % shape[axis]) * stride;
      rest /= shape[axis];
      stride *= slice.full_shape[axis];
    }
    numbers.push_back(static_cast<int32_t>(place));
    words.push_back(absl::StrCat(place, std::string(place % 200, 'x')));
  }
  return *(as_strings ? Tensor::Vector(words) : Tensor::Vector(numbers))
              .Reshaped(shape);
}

TEST_F(CheckpointTest, AnyRangeOfAnySliceIsReadFromAnySavedSlices) {
  std::mt19937 random(7);
  const auto below = [&](int64_t end) -> int64_t { return random() % end; };
  for (int trial = 0; trial < 40; ++trial) {
    const bool as_strings = trial % 2 == 1;
    Shape shape(1 + below(3));
    for (int64_t& dim : shape) dim = 1 + below(6);
    std::vector<TensorSlice> saved = {{shape, Shape(shape.size()), shape}};
    for (int cuts = 0; cuts < trial % 5; ++cuts) {
      TensorSlice& first = saved[below(std::ssize(saved))];
      TensorSlice second = first;
      const int64_t axis = below(std::ssize(shape));
      if (first.lengths[axis] < 2) continue;
      first.lengths[axis] = 1 + below(first.lengths[axis] - 1);
      second.starts[axis] += first.lengths[axis];
      second.lengths[axis] -= first.lengths[axis];
      saved.push_back(second);
    }
    CheckpointWriter writer(Path("sliced"));
    for (const TensorSlice& slice : saved)
      ASSERT_OK(writer.AddSlice("t", slice, PlacesOf(slice, as_strings)));
    ASSERT_OK(writer.Finish());
    const CheckpointReader reader = *CheckpointReader::Open(Path("sliced"));
    for (int reads = 0; reads < 10; ++reads) {
      TensorSlice wanted = {shape, Shape(shape.size()), shape};
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (below(2) == 0) continue;
        wanted.starts[axis] = below(shape[axis]);
        wanted.lengths[axis] = 1 + below(shape[axis] - wanted.starts[axis]);
      }
      ASSERT_OK_AND_ASSIGN(const TensorSource source,
                           reader.Source("t", wanted));
      const TensorSource right = TensorSource::Of(PlacesOf(wanted, as_strings));
      for (int ranges = 0; ranges < 4; ++ranges) {
        const int64_t begin = below(source.size());
        const int64_t end = begin + 1 + below(source.size() - begin);
        const Tensor got = *source.read(begin, end)->Clone();
        const Tensor expected = *right.read(begin, end);
        if (as_strings) {
          ASSERT_EQ(Values<std::string>(got), Values<std::string>(expected));
        } else {
          ASSERT_EQ(Values<int32_t>(got), Values<int32_t>(expected));
        }
      }
    }
  }
}

TEST_F(CheckpointTest, StagedFilesStandForThoseThatAWorkerCannotSee) {
  FileAccess files({folder_});
  for (const std::string suffix : {".index", ".data-00000-of-00001"}) {
    files.Stage("client" + suffix,
                ReadWholeFile(Fixture("checkpoints/first" + suffix)).value());
  }
  const auto restored =
      Run("RestoreV2", {Text("client"), Texts("words"), Texts("")}, files,
          {DType::kString});
  EXPECT_EQ(Values<std::string>(restored.value()[0]), Words());
  const auto read = [&] {
    return Run("ReadFile", {Text("client.index")}, files, {DType::kString});
  };
  EXPECT_EQ(read().value()[0].scalar<std::string>(),
            Contents(Fixture("checkpoints/first.index")));
  files.Unstage("client.index");
  EXPECT_TRUE(FailsWith(read(), kPermissionDenied));
}

}  // namespace
}  // namespace troupe
