#include "server/server.h"

#include <atomic>
#include <thread>

#include "base/clock.h"
#include "comm/aborted.h"
#include "server/client.h"
#include "support/helpers.h"

namespace shoal {
namespace {

constexpr std::size_t kWorkers = 2;
constexpr std::uint64_t kMaxStaleness = 2;
constexpr std::array<std::uint64_t, 1> kKey = {7};
constexpr std::string_view kSecret = "right";

/// A server with one table, whose rows are one number that starts at 0 and falls by each gradient.
class OneServer {
 public:
  explicit OneServer(Consistency consistency, Listener listener = Listener::local())
      : table_(arena_, {.width = 1}, sgd_),
        spec_{.consistency = consistency, .table = &table_},
        listener_(std::move(listener)),
        addresses_{{"server 0", listener_.endpoint()}},
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  const std::string& endpoint() const { return listener_.endpoint(); }

  std::unique_ptr<Client> client(std::size_t worker) const {
    return std::make_unique<Client>(addresses_, Secret(std::string(kSecret)), worker,
                                    [deadline = now() + 20](const char*) {
                                      if (now() > deadline) throw std::runtime_error("the server does not answer");
                                    });
  }

 private:
  void serve(const std::stop_token& stop) {
    ServerSocket socket(Secret(std::string(kSecret)), {&listener_, 1}, Server::kQueue);
    const std::function<void()> heartbeat = [&] {
      if (stop.stop_requested()) throw Aborted();
    };
    EXPECT_THROW(Server({.workers = kWorkers, .max_staleness = kMaxStaleness}, {&spec_, 1}, socket, heartbeat).run(),
                 Aborted);
  }

  Optimizer sgd_{{.name = "sgd", .lr = 1}, Optimizer::Part::kSparse};
  Arena arena_;
  GrowingTable table_;
  StoreSpec spec_;
  Listener listener_;
  std::vector<ServerAddress> addresses_;
  std::jthread thread_;
};

Client::Ticket push(Client& client, float gradient, Push push) {
  client.begin(Operation::kPush, 0).put(push).put_array(kKey).put_array(std::array{gradient});
  return client.send(0);
}

Client::Ticket ask(Client& client, std::uint64_t least_clock = 0) {
  client.begin(Operation::kPull, 0, least_clock).put_array(kKey);
  return client.send(0);
}

float weight(Client& client, Client::Ticket ticket) { return client.await(0, ticket).items.array<float>(1)[0]; }

TEST(Server, SynchronouslyAppliesNothingUntilAllHavePushed) {
  const OneServer server(Consistency::kSync);
  const auto fast = server.client(0);
  const auto slow = server.client(1);
  push(*fast, 1, {});
  const Client::Ticket after_the_step = ask(*fast, 1);
  EXPECT_EQ(weight(*fast, ask(*fast)), 0);
  push(*slow, 2, {});
  EXPECT_EQ(weight(*fast, after_the_step), -3);
}

TEST(Server, WithBoundedStalenessHoldsAReadUntilTheSlowestHasCaughtUp) {
  const OneServer server(Consistency::kBoundedStaleness);
  const auto fast = server.client(0);
  const auto slow = server.client(1);
  for (std::uint64_t step = 0; step < 3; ++step) push(*fast, 1, {.steps_taken = step, .read_at = step});
  const Client::Ticket held = ask(*fast, 1);
  EXPECT_EQ(weight(*fast, ask(*fast)), -3);
  push(*slow, 10, {});
  EXPECT_EQ(weight(*fast, held), -13);
}

TEST(Server, AsynchronouslyRejectsGradientsThatAreTooStale) {
  const OneServer server(Consistency::kAsync);
  const auto client = server.client(0);
  for (std::uint64_t missed = 0; missed <= kMaxStaleness + 1; ++missed) {
    const float before = weight(*client, ask(*client));
    const auto verdict = client->await(0, push(*client, 1, {.read_at = 0})).items.get<PushResult>();
    EXPECT_EQ(verdict.staleness, missed);
    EXPECT_EQ(verdict.accepted != 0, missed <= kMaxStaleness);
    EXPECT_EQ(weight(*client, ask(*client)) < before, missed <= kMaxStaleness);
  }
}

TEST(Server, AnswersAMalformedMessageWithAnErrorAndChangesNothing) {
  const OneServer server(Consistency::kAsync);
  SocketContext context;
  ClientSocket socket(context, server.endpoint(), Secret(std::string(kSecret)), 0, false);
  const auto message = [](const Request& request, const Push& push, const std::vector<float>& gradients) {
    return Writer().put(request).put(push).put_array(kKey).put_array(gradients).take();
  };
  const std::string whole = message({Operation::kPush}, {}, {1});
  std::vector<std::string> faulty = {message({static_cast<Operation>(99)}, {}, {1}),
                                     message({.operation = Operation::kPush, .store = 1}, {}, {1}),
                                     message({.operation = Operation::kPush, .worker = kWorkers}, {}, {1}),
                                     message({Operation::kPush}, {.share = NAN}, {1}),
                                     message({Operation::kPush}, {}, {1, 2}),
                                     Writer().put(Request{}).put(UINT64_MAX).take()};
  for (std::size_t size = 0; size < whole.size(); ++size) faulty.push_back(whole.substr(0, size));
  for (const std::string& each : faulty) {
    std::string reply;
    ASSERT_TRUE(socket.send(each, 20) && socket.receive(reply, 20));
    EXPECT_EQ(Reader(reply).get<Reply>().outcome, Outcome::kFailed);
  }
  const auto client = server.client(0);
  EXPECT_EQ(weight(*client, ask(*client)), 0);
}

TEST(Server, AdmitsOnlyThoseWithTheSecret) {
  for (const bool over_tcp : {false, true}) {
    const OneServer server(Consistency::kAsync, over_tcp ? Listener::tcp("127.0.0.1", 0) : Listener::local());
    SocketContext context;
    ClientSocket stranger(context, server.endpoint(), Secret("wrong"), 0, true);
    stranger.send(
        Writer().put(Request{Operation::kPush}).put(Push{}).put_array(kKey).put_array(std::array{1.0F}).bytes(), 1);
    std::string reply;
    for (const double deadline = now() + 20; stranger.state() == ClientSocket::State::kNone && now() < deadline;)
      EXPECT_FALSE(stranger.receive(reply, 0.01));
    EXPECT_EQ(stranger.state(), ClientSocket::State::kLost);
    const auto client = server.client(0);
    EXPECT_EQ(weight(*client, ask(*client)), 0);
  }
}

TEST(Server, HoldsBackAClientThatIsTooFarAhead) {
  const Listener listener = Listener::local();
  ServerSocket server(Secret("s"), {&listener, 1}, Server::kQueue);
  SocketContext context;
  ClientSocket client(context, listener.endpoint(), Secret("s"), Server::kQueue, false);
  const std::string body(1U << 20U, 'x');
  ServerSocket::Message message;
  ASSERT_TRUE(client.send(body, 20));
  for (const double deadline = now() + 20; !server.receive(message, 0.05);) ASSERT_LT(now(), deadline);
  int sent = 0;
  while (sent < 10 * Server::kQueue && client.send(body, 0.2)) ++sent;
  EXPECT_LT(sent, 3 * Server::kQueue);
}

}  // namespace
}  // namespace shoal
