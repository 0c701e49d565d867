// Arrays, models and event files.
#include <sys/stat.h>

#include <cmath>
#include <numeric>

#include "proto/event.pb.h"
#include "runtime/io/array_file.h"
#include "runtime/io/crc32c.h"
#include "runtime/io/event_file.h"
#include "runtime/io/model.h"
#include "runtime/io/model_folder.h"
#include "runtime/kernels/common/lossless_convert.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;
using StringsOf = std::vector<std::string>;
using ArrayFileTest = FileTest;
using ModelFileTest = FileTest;
using EventFileTest = FileTest;

template <typename T>
void ExpectCube(const absl::StatusOr<Tensor>& array) {
  ASSERT_OK(array);
  std::vector<T> expected(24);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(array->shape(), Shape({2, 3, 4}));
  EXPECT_EQ(Values<T>(*array), expected);
}

absl::StatusOr<Tensor> Kind(const std::string& name) {
  return ReadArray(Fixture("arrays/kinds.npz"), name);
}

TEST_F(ArrayFileTest, ReadsEachFormatAndLayout) {
  ExpectCube<float>(ReadArray(Fixture("arrays/float32.npy")));
  ExpectCube<float>(ReadArray(Fixture("arrays/two_streams.npy.gz")));
  ExpectCube<int16_t>(ReadArray(Fixture("arrays/int16.idx.gz")));
  ExpectCube<int32_t>(Kind("fortran_big_endian"));
  EXPECT_EQ(Kind("complex_big_endian")->scalar<std::complex<float>>(),
            std::complex<float>(1, 2));
  EXPECT_EQ(Kind("float16")->data<Half>()[1].bits, 0xc000);
  EXPECT_EQ(Values<bool>(*Kind("bool")), std::vector<bool>({true, false}));
  EXPECT_EQ(Kind("scalar")->rank(), 0);
  EXPECT_EQ(Kind("empty")->shape(), Shape({0, 3}));
  EXPECT_EQ(Values<std::string>(*Kind("bytes")),
            StringsOf({std::string("a\0b", 3), "", "long"}));
  EXPECT_EQ(Values<std::string>(*Kind("unicode")),
            StringsOf({"é", "日本", "a😀"}));
}

TEST_F(ArrayFileTest, MapsAFileLargerThanMemory) {
  const std::string path =
      Put("vast", std::string("\0\0\x08\x02\0\x10\0\0\0\x10\0\0", 12));
  std::filesystem::resize_file(path, 12 + (int64_t{1} << 40));  // All one hole.
  ASSERT_OK_AND_ASSIGN(const Tensor array, ReadArray(path));
  EXPECT_EQ(array.shape(), Shape({1 << 20, 1 << 20}));
  EXPECT_EQ(array.flat<uint8_t>().back(), 0);
}

TEST_F(ArrayFileTest, RefusalsGiveTheRemedy) {
  EXPECT_TRUE(FailsWith(Kind("object"), kInvalidArgument, "astype"));
  EXPECT_TRUE(FailsWith(Kind("structured"), kInvalidArgument, "each field"));
  EXPECT_TRUE(FailsWith(Kind(""), kInvalidArgument, "name one of float32"));
  EXPECT_TRUE(FailsWith(Kind("other"), kNotFound, "kinds.npz"));
  EXPECT_TRUE(FailsWith(ReadArray(Fixture("arrays/list.pickle")),
                        kInvalidArgument, "pickle"));
  EXPECT_TRUE(
      FailsWith(ReadArray(Put("a.csv", "1,2\n")), kInvalidArgument, "np.save"));
  EXPECT_TRUE(FailsWith(
      ReadArray(Put("overflow",
                    std::string("\0\0\x08\x03", 4) + std::string(12, '\xff'))),
      kInvalidArgument, "shape"));
}

TEST_F(ArrayFileTest, DamageIsAnErrorThatNamesTheFileOrIsHarmless) {
  ASSERT_OK(WriteNpz(Path("good"), {{"x", *Kind("float32")}}));
  for (const std::string& source :
       {Path("good"), Fixture("arrays/two_streams.npy.gz"),
        Fixture("arrays/float32.npy")}) {
    const std::string bytes = Contents(source);
    for (const std::string& damaged : DamagedCopies(bytes)) {
      const absl::StatusOr<Tensor> array = ReadArray(Put("bad", damaged));
      if (!array.ok()) {
        EXPECT_TRUE(FailsWith(array, array.status().code(), Path("bad")));
      } else if (source.ends_with(".npy")) {  // It has no checksum.
        EXPECT_EQ(damaged.size(), bytes.size());
      } else {
        ExpectCube<float>(array);
      }
    }
  }
}

TEST_F(ArrayFileTest, WritesWhatNumpyWrites) {
  ASSERT_OK(WriteNpy(Path("new/cube.npy"), *Kind("float32")));
  EXPECT_EQ(Contents(Path("new/cube.npy")),
            Contents(Fixture("arrays/float32.npy")));
}

TEST_F(ArrayFileTest, ReadsBackAnArchive) {
  const std::string path = Path("out.npz");
  ASSERT_OK(WriteNpz(path, {{"a/b:0", *Kind("unicode")},
                            {"empty", *Kind("empty")},
                            {"narrow", Tensor::Scalar(Bfloat16{0x3fc0})}}));
  EXPECT_EQ(*ListArrays(path), StringsOf({"a/b:0", "empty", "narrow"}));
  EXPECT_EQ(Values<std::string>(*ReadArray(path, "a/b:0")),
            StringsOf({"é", "日本", "a😀"}));
  EXPECT_EQ(ReadArray(path, "empty")->shape(), Shape({0, 3}));
  EXPECT_EQ(Values<float>(*ReadArray(path, "narrow")), std::vector{1.5F});
  ASSERT_OK(WriteNpz(path, {}));
  EXPECT_EQ(*ListArrays(path), StringsOf());
}

TEST_F(ArrayFileTest, WritesOnlyRegularFiles) {
  ASSERT_EQ(mkfifo(Path("pipe").c_str(), 0600), 0);
  const Tensor one = Tensor::Scalar(1);
  EXPECT_TRUE(
      FailsWith(WriteNpy(Path("pipe"), one), kInvalidArgument, "regular file"));
  EXPECT_TRUE(FailsWith(WriteNpz(Path("pipe"), {{"x", one}}), kInvalidArgument,
                        "regular file"));
}

template <typename T>
absl::StatusOr<Tensor> Convert(T value, DType dtype) {
  std::vector<T> values(5000);
  values.back() = value;
  return ConvertLosslessly(Tensor::Vector(values), dtype);
}

TEST(ConvertLosslesslyTest, KeepsMeaning) {
  EXPECT_EQ(Convert(0.1, DType::kFloat)->flat<float>().back(), 0.1F);
  EXPECT_TRUE(
      std::isnan(Convert(std::nan(""), DType::kFloat)->flat<float>().back()));
  EXPECT_EQ(Convert(-3.0, DType::kInt32)->flat<int32_t>().back(), -3);
  EXPECT_EQ(Convert(int64_t{255}, DType::kUint8)->flat<uint8_t>().back(), 255);
  EXPECT_EQ(Convert(uint8_t{200}, DType::kFloat)->flat<float>().back(), 200);
  EXPECT_TRUE(Convert(int64_t{1}, DType::kBool)->flat<bool>().back());
}

TEST(ConvertLosslesslyTest, NamesAValueThatWouldChange) {
  EXPECT_TRUE(
      FailsWith(Convert(1e300, DType::kFloat), kInvalidArgument, "1e+300"));
  EXPECT_TRUE(FailsWith(Convert(2.5, DType::kInt64), kInvalidArgument, "2.5"));
  EXPECT_TRUE(
      FailsWith(Convert(std::nan(""), DType::kInt32), kInvalidArgument, "nan"));
  EXPECT_TRUE(FailsWith(Convert(0x1p63, DType::kInt64), kInvalidArgument));
  EXPECT_TRUE(
      FailsWith(Convert(uint8_t{200}, DType::kInt8), kInvalidArgument, "200"));
  EXPECT_TRUE(
      FailsWith(Convert(int64_t{-1}, DType::kUint64), kInvalidArgument, "-1"));
  EXPECT_TRUE(FailsWith(Convert(16777217, DType::kFloat), kInvalidArgument,
                        "16777217"));
  EXPECT_TRUE(FailsWith(Convert((int64_t{1} << 53) + 1, DType::kDouble),
                        kInvalidArgument, "9007199254740993"));
  EXPECT_TRUE(FailsWith(Convert(2, DType::kBool), kInvalidArgument));
  EXPECT_TRUE(
      FailsWith(Convert(1, DType::kString), kInvalidArgument, "string"));
}

TEST_F(ModelFileTest, ReadsASavedModelByItsFolderOrItsFile) {
  for (const char* name : {"model", "model/saved_model.pb"}) {
    ASSERT_OK_AND_ASSIGN(const Model model, ReadModel(Fixture(name)));
    EXPECT_EQ(model.folder, std::filesystem::canonical(Fixture("model")));
    EXPECT_EQ(model.variables_prefix, model.folder + "/variables/variables");
    EXPECT_EQ(model.filename_tensor, "saver_filename:0");
    EXPECT_EQ(model.init_op, "NoOp");
    ASSERT_EQ(model.assets.size(), 1);
    EXPECT_EQ(Contents(model.assets[0].path), "a\nb\n");
    ASSERT_EQ(model.signatures.size(), 1);
    const Signature& signature = model.signatures.at("serving_default");
    EXPECT_EQ(signature.inputs.at(0).shape, PartialShape({-1, 3}));
    EXPECT_EQ(signature.outputs.at(0).key, "text");
    EXPECT_EQ(signature.outputs.at(1).dtype, DType::kFloat);
  }
}

TEST_F(ModelFileTest, ReadsAnOldModelInText) {
  Put("saved_model.pbtxt", R"(
      meta_graphs { meta_info_def { tags: "train" tags: "gpu" } }
      meta_graphs {
        meta_info_def { tags: "serve" stripped_op_list { op { name: "Add" } } }
        collection_def { key: "legacy_init_op" value { node_list { value: "init" } } }
        collection_def { key: "variables" value { bytes_list { value: "\001" } } }
        collection_def { key: "saved_model_assets" value { any_list { value {
          [type.googleapis.com/tensorflow.AssetFileDef] {
            tensor_info { name: "file:0" } filename: "words.txt" } } } } }
        signature_def { key: "sparse" value { inputs { key: "x" value {
          coo_sparse { values_tensor_name: "v:0" indices_tensor_name: "i:0" dense_shape_tensor_name: "d:0" }
          dtype: DT_FLOAT } } } }
      })");
  ASSERT_OK_AND_ASSIGN(const Model model, ReadModel(folder_));
  EXPECT_EQ(model.init_op, "init");
  EXPECT_EQ(model.variables_prefix, "");
  EXPECT_EQ(model.assets.at(0).path, model.folder + "/assets/words.txt");
  EXPECT_EQ(model.signatures.at("sparse").inputs.at(1).key, "x.indices");
  EXPECT_EQ(model.signatures.at("sparse").inputs.at(2).tensor, "v:0");
  EXPECT_OK(ReadModel(folder_, {"gpu", "train"}));
  EXPECT_TRUE(FailsWith(ReadModel(folder_, {"gpu"}), kNotFound,
                        "{train, gpu}, {serve}"));
}

TEST_F(ModelFileTest, ReadsAGraphDefUnderAnyName) {
  for (const char* name : {"graph.pbtxt", "saved_model.pb"}) {
    ASSERT_OK_AND_ASSIGN(const Model model,
                         ReadModel(Put(name, "node { name: 'a' op: 'NoOp' }")));
    EXPECT_EQ(model.meta_graph.graph_def().node_size(), 1);
    EXPECT_EQ(model.folder, "");
  }
}

TEST_F(ModelFileTest, CommonSlipsGetTheRemedy) {
  for (const std::string& path :
       {Put("a.keras", "PK\3\4"), Put("weights", "\x89HDF"),
        Fixture("checkpoints"), Fixture("checkpoints/first"),
        Fixture("checkpoints/first.index")}) {
    EXPECT_TRUE(FailsWith(ReadModel(path), kInvalidArgument, ".export("));
  }
  EXPECT_TRUE(FailsWith(ReadModel(Fixture("")), kNotFound, "did you mean"));
  EXPECT_TRUE(FailsWith(ReadModel(Path("none")), kNotFound, "none"));
  Put("saved_model.pbtxt",
      "meta_graphs { asset_file_def { filename: '../../a' } }");
  EXPECT_TRUE(FailsWith(ReadModel(folder_), kInvalidArgument, "assets folder"));
}

TEST_F(ModelFileTest, CopiesAllButTheVariables) {
  ASSERT_OK(CompleteSavedModel(folder_, Fixture("model")));
  EXPECT_EQ(*FilesOfSavedModel(folder_),
            StringsOf({"assets/vocabulary.txt", "saved_model.pb"}));
  EXPECT_EQ(Contents(Path("saved_model.pb")),
            Contents(Fixture("model/saved_model.pb")));
  EXPECT_EQ(Contents(Path("assets/vocabulary.txt")), "a\nb\n");
}

TEST_F(ModelFileTest, ANewGraphKeepsTheAssetsAndOustsTheModelBefore) {
  Put("saved_model.pbtxt", "old");
  Put("fingerprint.pb", "old");
  ASSERT_OK(CompleteSavedModel(folder_, Fixture("model"), "new"));
  EXPECT_EQ(*FilesOfSavedModel(folder_),
            StringsOf({"assets/vocabulary.txt", "saved_model.pb"}));
  EXPECT_EQ(Contents(Path("saved_model.pb")), "new");
  EXPECT_FALSE(std::filesystem::exists(Path("fingerprint.pb")));
}

TEST_F(EventFileTest, WritesFramedEventsToANewFile) {
  ASSERT_OK_AND_ASSIGN(const auto writer, EventWriter::Create(Path("events")));
  ASSERT_OK(writer->WriteScalars(7, {{"loss", 0.5F}, {"accuracy", 1}}));
  EXPECT_GT((*EventWriter::Create(Path("events")))->path(), writer->path());
  std::istringstream file(Contents(writer->path()));
  const auto read_checked = [&](size_t size) {
    std::string bytes(size, '\0');
    uint32_t checksum = 0;
    file.read(bytes.data(), size).read(reinterpret_cast<char*>(&checksum), 4);
    EXPECT_EQ(checksum, Crc32c().Add(bytes).Masked());
    return bytes;
  };
  pb::Event events[2];
  for (pb::Event& event : events)
    ASSERT_TRUE(event.ParseFromString(read_checked(read_checked(8)[0])));
  EXPECT_EQ(events[0].file_version(), "brain.Event:2");
  EXPECT_EQ(events[1].step(), 7);
  EXPECT_EQ(events[1].summary().value(0).simple_value(), 0.5F);
  EXPECT_EQ(events[1].summary().value(1).tag(), "accuracy");
}

}  // namespace
}  // namespace troupe
