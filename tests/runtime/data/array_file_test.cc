#include <sys/stat.h>

#include <cmath>
#include <numeric>

#include "runtime/data/array_file.h"
#include "runtime/kernels/common/lossless_convert.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;
using StringsOf = std::vector<std::string>;
using ArrayFileTest = FileTest;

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

TEST_F(ArrayFileTest, AFileLargerThanMemoryIsDescribedAndNotRead) {
  const std::string path =
      Put("vast", std::string("\0\0\x08\x02\0\x40\0\0\0\x10\0\0", 12));
  std::filesystem::resize_file(path, 12 + (int64_t{1} << 42));  // All one hole.
  EXPECT_EQ(DescribeArray(path)->shape, Shape({1 << 22, 1 << 20}));
  EXPECT_TRUE(FailsWith(ReadArray(path), kResourceExhausted,
                        "vast: reading it takes 4.0 TiB"));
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

TEST_F(ArrayFileTest, GzipIsUnpackedOnlyAsFarAsTheHeaderSays) {
  // Whoever went on to the last copy would find it cut short.
  const std::string once = Contents(Fixture("arrays/int16.idx.gz"));
  std::string many;
  for (int i = 0; i < 4000; ++i) many += once;
  EXPECT_TRUE(FailsWith(ReadArray(Put("long.gz", many + once.substr(0, 20))),
                        kDataLoss, "bytes after its array"));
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

}  // namespace
}  // namespace troupe
