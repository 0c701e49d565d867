#include "runtime/messaging/scheduler.h"

#include <gtest/gtest.h>

#include <latch>
#include <random>

#include "runtime/messaging/timer.h"
#include "tests/support/eventually.h"

namespace troupe {
namespace {

using std::chrono::microseconds;

// Posts a random tree of tasks, and counts those posted and those run.
struct TaskTree {
  void Post(unsigned seed, int depth) {
    ++posted;
    scheduler.Post([this, seed, depth] {
      std::minstd_rand random(seed);
      if (random() % 16 == 0) std::this_thread::sleep_for(microseconds(200));
      for (unsigned left = depth > 0 ? random() % 4 : 0; left > 0; --left)
        Post(random(), depth - 1);
      ++run;
    });
  }

  Scheduler& scheduler;
  std::atomic<int> posted{0};
  std::atomic<int> run{0};
};

TEST(SchedulerTest, EveryTaskRunsOnceUnderAnyOptions) {
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    Scheduler scheduler({.max_spinning = static_cast<int>(random() % 3),
                         .spin_time = microseconds(random() % 300),
                         .max_threads = 1 + static_cast<int>(random() % 6)});
    if (round % 3 == 0) scheduler.SetPoller([] { return false; });
    TaskTree tree = {scheduler};
    for (int root = 0; root < 4; ++root) tree.Post(random(), 7);
    // Stopping early leaves the rest to the caller's thread.
    if (round % 2 == 0) {
      EXPECT_TRUE(Eventually([&] { return tree.run == tree.posted; }));
    }
    scheduler.Stop();
    EXPECT_EQ(tree.run, tree.posted);
  }
}

TEST(SchedulerTest, TasksThatBlockDoNotHoldUpOthers) {
  std::latch all_running(9);
  Scheduler scheduler({});
  for (int task = 0; task < 8; ++task)
    scheduler.Post([&] { all_running.arrive_and_wait(); });
  all_running.arrive_and_wait();
}

struct NotingTask final : Scheduler::Task {
  void Run() override {
    thread = std::this_thread::get_id();
    done = true;
  }

  std::thread::id thread;
  std::atomic<bool> done{false};
};

TEST(SchedulerTest, AHelperRunsOnlyItsOwnTasks) {
  NotingTask others;
  NotingTask own;
  others.owner = 3;
  own.owner = 5;
  Scheduler scheduler({.max_threads = 0});
  scheduler.Help(5, own.done, kNoDeadline, [&] {
    scheduler.Schedule(&others);
    scheduler.Schedule(&own);
  });
  EXPECT_EQ(own.thread, std::this_thread::get_id());
  EXPECT_FALSE(others.done);
}

TEST(SchedulerTest, ASleeperKeepsPolling) {
  std::atomic<int> polls{0};
  Scheduler scheduler({});
  scheduler.SetPoller([&] { return ++polls % 7 == 0; });
  EXPECT_TRUE(Eventually([&] { return polls > 100; }));
}

TEST(TimerTest, AnAlarmRingsOnceAtItsEarliestTimeAndNeverWhenGone) {
  Timer timer;
  std::atomic<int> rings{0};
  std::atomic<bool> later_one_rang{false};
  Alarm alarm(timer, [&] { ++rings; });
  Alarm later(timer, [&] { later_one_rang = true; });
  const Clock::time_point now = Clock::now();
  Alarm(timer, [&] { rings += 100; }).RingBy(now + std::chrono::hours(1));
  alarm.RingBy(now + std::chrono::hours(1));
  alarm.RingBy(now + microseconds(500));
  later.RingBy(now + microseconds(5000));
  ASSERT_TRUE(Eventually([&] { return later_one_rang.load(); }));
  EXPECT_EQ(rings, 1);
}

}  // namespace
}  // namespace troupe
