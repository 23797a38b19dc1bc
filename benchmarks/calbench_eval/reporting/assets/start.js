startLeaderboards();
startGames();
if (REPLAYS.length) startPlayer();
Address.start();
