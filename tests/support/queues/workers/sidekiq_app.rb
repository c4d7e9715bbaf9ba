require "sidekiq"
require "socket"

class Work
  include Sidekiq::Worker

  def perform(folder, name, seconds)
    log(folder, "start", name)
    sleep(seconds || 0)
    sleep(0.05) until seconds || File.exist?("#{folder}/#{name}")
    log(folder, "end", name)
  end

  def log(folder, event, name)
    File.write("#{folder}/journal", "#{event} #{name} #{Socket.gethostname} #{Time.now.to_f}\n", mode: "a")
  end
end
