#include "support/amx_emulator.h"

#include <ucontext.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace shoal {
namespace {

/// The tile registers, with their configuration as `ldtilecfg` reads it.
struct TileState {
  using Tile = std::array<std::array<std::uint8_t, 64>, 16>;

  struct Configuration {
    std::array<std::uint8_t, 16> palette;
    std::array<std::uint16_t, 16> row_bytes;
    std::array<std::uint8_t, 16> rows;
  } configuration;
  std::array<Tile, 8> tiles;
  std::size_t products;
};

// A signal's handler takes no arguments of its own.
TileState tile_state;

/// The fields of an instruction with a VEX prefix of three bytes.
struct VexInstruction {
  explicit VexInstruction(const greg_t* registers) : end(std::bit_cast<const std::uint8_t*>(registers[REG_RIP])) {
    constexpr std::array kInOrder = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                     REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const auto next = [&]<typename T>(T value) {
      std::memcpy(&value, end, sizeof value);
      end += sizeof value;
      return value;
    };
    const auto [escape, first, second, code, modrm] = next(std::array<std::uint8_t, 5>{});
    if (escape != 0xC4 || (first & 0x1FU) != 2) std::abort();
    opcode = code;
    prefix = second & 3U;
    third_tile = (second >> 3U & 0xFU) ^ 0xFU;
    tile = modrm >> 3U & 7U;
    second_tile = modrm & 7U;
    const unsigned mode = modrm >> 6U;
    has_address = mode != 3;
    if (!has_address) return;
    unsigned base = second_tile;
    if (base == 4) {
      const std::uint8_t sib = next(std::uint8_t{});
      const unsigned index = (sib >> 3U & 7U) + ((first & 0x40U) == 0 ? 8 : 0);
      stride = index == 4 ? 0 : registers[kInOrder.at(index)] * (1 << (sib >> 6U));
      base = sib & 7U;
    }
    if (mode == 0 && base == 5) std::abort();
    const greg_t offset = mode == 1 ? next(std::int8_t{}) : mode == 2 ? next(std::int32_t{}) : 0;
    address = std::bit_cast<std::uint8_t*>(registers[kInOrder.at(base + ((first & 0x20U) == 0 ? 8 : 0))] + offset);
  }

  const std::uint8_t* end;
  unsigned opcode;
  unsigned prefix;  ///< 0 stands for none, and the others for 66, F3 and F2.
  unsigned tile;
  unsigned second_tile;
  unsigned third_tile;
  bool has_address;
  std::uint8_t* address = nullptr;
  greg_t stride = 0;
};

/// Adds to each word of a tile the products that `add(sum, a, b)` makes of two words.
template <typename Sum, typename Add>
void multiply_tiles(const VexInstruction& instruction, const Add& add) {
  const auto& [palette, row_bytes, rows] = tile_state.configuration;
  const auto [c, a, b] = std::array{instruction.tile, instruction.second_tile, instruction.third_tile};
  if (c == a || c == b || a == b || rows[c] != rows[a] || row_bytes[c] != row_bytes[b] || row_bytes[a] != 4 * rows[b])
    std::abort();
  auto& tiles = tile_state.tiles;
  for (std::size_t m = 0; m < rows[c]; ++m) {
    for (std::size_t n = 0; n < row_bytes[c]; n += 4) {
      Sum sum = 0;
      std::memcpy(&sum, &tiles[c][m][n], 4);
      for (std::size_t k = 0; k < rows[b]; ++k) add(sum, &tiles[a][m][4 * k], &tiles[b][k][n]);
      std::memcpy(&tiles[c][m][n], &sum, 4);
    }
  }
  ++tile_state.products;
}

void execute(const VexInstruction& instruction) {
  constexpr unsigned kConfigure = 0x49;
  constexpr unsigned kMove = 0x4B;
  constexpr unsigned kBf16Product = 0x5C;
  constexpr unsigned kInt8Product = 0x5E;
  const unsigned opcode = instruction.opcode;
  const unsigned prefix = instruction.prefix;
  TileState::Configuration& configuration = tile_state.configuration;
  if (opcode == kConfigure && prefix == 0) {
    configuration = {};
    tile_state.tiles = {};
    if (instruction.has_address) std::memcpy(&configuration, instruction.address, sizeof configuration);
    return;
  }
  const std::size_t rows = configuration.rows[instruction.tile];
  const std::size_t bytes = configuration.row_bytes[instruction.tile];
  if (configuration.palette != std::array<std::uint8_t, 16>{1} || rows == 0 || rows > 16 || bytes > 64) std::abort();
  TileState::Tile& tile = tile_state.tiles[instruction.tile];
  if (opcode == kConfigure && prefix == 3) {
    tile = {};
  } else if (opcode == kMove) {
    for (std::size_t r = 0; r < rows; ++r) {
      std::uint8_t* row = instruction.address + static_cast<greg_t>(r) * instruction.stride;
      prefix == 2 ? std::memcpy(row, tile[r].data(), bytes) : std::memcpy(tile[r].data(), row, bytes);
    }
  } else if (opcode == kBf16Product && prefix == 2) {
    multiply_tiles<float>(instruction, [](float& sum, const std::uint8_t* a, const std::uint8_t* b) {
      const auto value = [](const std::uint8_t* at) { return std::bit_cast<float>(at[0] << 16U | at[1] << 24U); };
      sum += value(a) * value(b) + value(a + 2) * value(b + 2);
    });
  } else if (opcode == kInt8Product && prefix == 1) {
    multiply_tiles<int>(instruction, [](int& sum, const std::uint8_t* a, const std::uint8_t* b) {
      for (std::size_t i = 0; i < 4; ++i) sum += a[i] * static_cast<std::int8_t>(b[i]);
    });
  } else {
    std::abort();
  }
}

extern "C" void emulate_amx(int /*number*/, siginfo_t* /*facts*/, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const VexInstruction instruction(registers);
  execute(instruction);
  registers[REG_RIP] = std::bit_cast<greg_t>(instruction.end);
}

}  // namespace

AmxEmulator::AmxEmulator() {
  tile_state = {};
  struct sigaction action {};
  action.sa_sigaction = emulate_amx;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &earlier_);
}

AmxEmulator::~AmxEmulator() { sigaction(SIGILL, &earlier_, nullptr); }

std::size_t AmxEmulator::products() { return tile_state.products; }

}  // namespace shoal
