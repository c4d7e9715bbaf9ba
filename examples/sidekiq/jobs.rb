# An ordinary Sidekiq job, which notes its start and its end in two Redis lists.
require "sidekiq"

class Render
  include Sidekiq::Job

  def perform(name, seconds)
    Sidekiq.redis { |redis| redis.rpush("started", name) }
    sleep seconds
    Sidekiq.redis { |redis| redis.rpush("done", name) }
  end
end
