#include "files/synth_shop.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <array>
#include <cmath>

namespace shoal {
namespace {

constexpr std::array kItemKinds = {"tea", "coffee", "books", "games", "tools", "plants", "shoes", "music"};
constexpr std::array kCities = {"Accra", "Hanoi", "Lima", "Oslo", "Perth"};
constexpr Random kShop = Random(0, Stream::kSynth).at(3);

/// What the generator knows of a user. The table of users lacks the favourite kind.
struct ShopUser {
  explicit ShopUser(std::uint64_t index) {
    const Random own = kShop.at(0).at(index);
    const double maturity = own.uniform(0);
    age = 18 + static_cast<int>(60 * maturity);
    city = own.bits(1) % kCities.size();
    favourite_kind = static_cast<std::size_t>((own.uniform(2) < 0.6 ? maturity : own.uniform(3)) * kItemKinds.size());
  }

  int age;
  std::size_t city;
  std::size_t favourite_kind;
};

/// What the generator knows of an item. The table of items lacks the appeal.
struct ShopItem {
  explicit ShopItem(std::uint64_t index)
      : kind(index % kItemKinds.size()),
        dearness(kShop.at(1).at(index).symmetric(0)),
        appeal(kShop.at(1).at(index).symmetric(1)) {}

  std::size_t kind;
  double dearness;
  double appeal;
};

}  // namespace

void ShopGenerator::append_user(std::uint64_t index, std::string& text) {
  const ShopUser user(index);
  text += fmt::format("u{},{},{}\n", index, user.age, kCities[user.city]);
}

void ShopGenerator::append_item(std::uint64_t index, std::string& text) {
  const ShopItem item(index);
  text += fmt::format("i{},{},{:.2f}\n", index, kItemKinds[item.kind], 20 * std::exp(1.5 * item.dearness));
}

void ShopGenerator::append_event(std::uint64_t index, std::string& text) const {
  constexpr std::time_t kFirstMonday = 1767571200;  // This is 5 January 2026.
  constexpr double kSeconds = 28 * 86400;
  const Random row = log_.at(index);
  const std::uint64_t user_index = row.bits(0) % kUsers;
  const ShopUser user(user_index);
  // The shop shows its first items most, and more often than by chance it hits the user's favourite kind.
  const auto place = static_cast<std::uint64_t>(std::pow(row.uniform(1), 2) * kItems) / kItemKinds.size();
  const std::uint64_t kind = row.uniform(2) < 0.3 ? user.favourite_kind : row.bits(3) % kItemKinds.size();
  const std::uint64_t item_index = place * kItemKinds.size() + kind;
  const ShopItem item(item_index);

  const auto happens = [&](std::uint64_t draw, double logit) { return row.uniform(draw) < 1 / (1 + std::exp(-logit)); };
  const double thrift = 0.3 * static_cast<double>(user.city);
  const bool click = happens(4, (kind == user.favourite_kind ? -0.3 : -3) + item.appeal - thrift * item.dearness);
  const bool buy = click && happens(5, -1 - 1.5 * item.dearness);
  const std::time_t time =
      kFirstMonday + static_cast<std::time_t>(kSeconds * static_cast<double>(index) / static_cast<double>(rows_));
  text += fmt::format("{:%F %T},u{},i{},{:d},{:d}\n", fmt::gmtime(time), user_index, item_index, click, buy);
}

}  // namespace shoal
