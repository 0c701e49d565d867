#include "runtime/kernels/text/hashes.h"

#include <farmhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace troupe {
namespace {

constexpr uint64_t kMurmurFactor = 0xC6A4A7935BD1E995;

// Removes up to eight bytes from `text`, as a little-endian number.
uint64_t TakeWord(absl::string_view& text) {
  uint64_t word = 0;
  const size_t size = std::min(text.size(), sizeof(word));
  std::memcpy(&word, text.data(), size);
  text.remove_prefix(size);
  return word;
}

uint64_t Fold(uint64_t value) { return value ^ value >> 47; }

uint64_t MurmurAbsorb(uint64_t hash, uint64_t word) {
  return (hash ^ Fold(word * kMurmurFactor) * kMurmurFactor) * kMurmurFactor;
}

uint64_t MurmurFinish(uint64_t hash) {
  return Fold(Fold(hash) * kMurmurFactor);
}

}  // namespace

uint64_t FarmHash64(absl::string_view text) {
  return util::Fingerprint64(text.data(), text.size());
}

std::pair<uint64_t, uint64_t> FarmHash128(absl::string_view text) {
  const auto hash = util::Fingerprint128(text.data(), text.size());
  return {util::Uint128Low64(hash), util::Uint128High64(hash)};
}

uint64_t JoinHashes(uint64_t first, uint64_t second) {
  return MurmurFinish(MurmurAbsorb(first ^ kMurmurFactor, second));
}

uint64_t MurmurHash64A(absl::string_view text) {
  constexpr uint64_t kSeed = 0xDECAFCAFFE;
  uint64_t hash = kSeed ^ text.size() * kMurmurFactor;
  while (text.size() >= sizeof(hash)) hash = MurmurAbsorb(hash, TakeWord(text));
  if (!text.empty()) hash = (hash ^ TakeWord(text)) * kMurmurFactor;
  return MurmurFinish(hash);
}

uint64_t SipHash24(uint64_t key0, uint64_t key1, absl::string_view text) {
  uint64_t v0 = key0 ^ 0x736F6D6570736575;
  uint64_t v1 = key1 ^ 0x646F72616E646F6D;
  uint64_t v2 = key0 ^ 0x6C7967656E657261;
  uint64_t v3 = key1 ^ 0x7465646279746573;
  const auto mix = [](uint64_t& sum, uint64_t& rotated, int bits) {
    sum += rotated;
    rotated = std::rotl(rotated, bits) ^ sum;
  };
  const auto run_rounds = [&](int count) {
    for (int round = 0; round < count; ++round) {
      mix(v0, v1, 13);
      v0 = std::rotl(v0, 32);
      mix(v2, v3, 16);
      mix(v0, v3, 21);
      mix(v2, v1, 17);
      v2 = std::rotl(v2, 32);
    }
  };
  const auto absorb = [&](uint64_t word) {
    v3 ^= word;
    run_rounds(2);
    v0 ^= word;
  };
  const uint64_t length = text.size();
  while (text.size() >= sizeof(length)) absorb(TakeWord(text));
  absorb(TakeWord(text) | length << 56);
  v2 ^= 0xFF;
  run_rounds(4);
  return v0 ^ v1 ^ v2 ^ v3;
}

}  // namespace troupe
