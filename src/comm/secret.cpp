#include "comm/secret.h"

#include <sodium.h>

#include "shoal/error.h"

namespace shoal {
namespace {

void start_sodium() {
  if (sodium_init() < 0) throw Error("cannot make keys: the system gives no random numbers.");
}

Secret::Key derive(std::string_view purpose, std::string_view text) {
  const std::string input = std::string(purpose).append(text);
  Secret::Key key{};
  crypto_generichash(key.data(), key.size(), reinterpret_cast<const unsigned char*>(input.data()), input.size(),
                     nullptr, 0);
  return key;
}

}  // namespace

Secret::Secret(std::string_view text) {
  start_sodium();
  server_private = derive("shoal server ", text);
  client_private = derive("shoal client ", text);
  password = derive("shoal password ", text);
  crypto_scalarmult_base(server_public.data(), server_private.data());
  crypto_scalarmult_base(client_public.data(), client_private.data());
}

std::string Secret::random() {
  start_sodium();
  Key bytes{};
  randombytes_buf(bytes.data(), bytes.size());
  std::array<char, 2 * sizeof bytes + 1> text{};
  return sodium_bin2hex(text.data(), text.size(), bytes.data(), bytes.size());
}

bool Secret::matches(const Key& key, std::string_view claimed) {
  return claimed.size() == key.size() && sodium_memcmp(key.data(), claimed.data(), key.size()) == 0;
}

}  // namespace shoal
